//! The command line: arguments, tables, prompts and progress. The library does the work.

mod access;
mod activity;
mod arguments;
mod confirm;
mod context;
mod demo;
mod explain;
mod group;
mod lock;
mod log;
mod login;
mod operation;
pub mod output;
mod package;
mod plane;
mod policy;
mod provider;
mod quota;
mod replacing;
mod resource;
mod rights;
mod scope;
mod serve;
mod server_choice;
mod signals;
mod stack;
mod subscription;
mod target;
mod webhook;

use std::io::{self, Write};
use std::process::Stdio;

use anyhow::{bail, ensure};
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use context::Context;
use output::{Format, Output};
use tokio::runtime::{Builder, Runtime};
use ucp::{assignment, shape};

/// A control-plane reverse proxy for ARM-RPC providers, with an inventory that stays right.
///
/// Commands find the server that you run on this machine by themselves. For another, run `ucp login URL`; or
/// set UCP_URL and UCP_TOKEN, and UCP_CA_FILE if its certificate is private.
#[derive(Parser)]
#[command(name = "ucp", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Tables for people, or a format for scripts
    #[arg(short, long, global = true, value_enum, default_value_t, ignore_case = true, help_heading = "Common")]
    output: Format,
    /// Check a change and show its result, but do not make it
    #[arg(long, global = true, help_heading = "Common")]
    dry_run: bool,
    /// The subscription to work in [default: UCP_SUBSCRIPTION, or none]
    #[arg(long, global = true, value_name = "NAME", help_heading = "Common")]
    subscription: Option<String>,
    /// The plane to work in [default: UCP_PLANE, the context's, or local]
    #[arg(long, global = true, help_heading = "Common")]
    plane: Option<String>,
    /// The server, by the name that `ucp login` gave it [default: UCP_CONTEXT, or the one in use]
    #[arg(long, global = true, value_name = "NAME", help_heading = "Common")]
    context: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(Box<serve::Serve>),
    /// Run a server and a sample provider, and show the inventory settle by itself
    Demo(demo::Demo),
    /// Print the server's URL and token for a shell: eval "$(ucp env)"
    Env,
    /// Open the console in a browser, signed in
    Console {
        /// Only print the link, which works once
        #[arg(long)]
        no_open: bool,
    },
    /// Sign in to a server, and use it from now on
    Login(login::Login),
    /// Sign out of the server in use
    Logout,
    /// The servers that you have signed in to
    #[command(subcommand)]
    Context(login::Command),
    /// Show who the server takes you for, and your roles
    Whoami,
    /// Ask whether your roles allow something; fails if they do not
    CanI(rights::CanI),
    /// Teams' own scopes, which hold their groups
    #[command(subcommand)]
    Subscription(subscription::Command),
    /// Resource groups
    #[command(subcommand)]
    Group(group::Command),
    /// Resources, and the inventory of them
    #[command(subcommand)]
    Resource(resource::Command),
    /// Who changed which resource or record, newest first
    Activity(activity::Command),
    /// Providers and their resource types
    #[command(subcommand)]
    Provider(provider::Command),
    /// Show the fields of a resource type, and what each must be
    Explain(explain::Explain),
    /// Planes, and the servers that they are forwarded to
    #[command(subcommand)]
    Plane(plane::Command),
    /// Many resources, deployed as one
    #[command(subcommand)]
    Stack(Box<stack::Command>),
    /// Stacks as versioned, signed archives
    #[command(subcommand)]
    Package(package::Command),
    /// Work that is open, stuck or recently failed
    #[command(subcommand)]
    Operation(operation::Command),
    /// Locks against deletion or change
    #[command(subcommand)]
    Lock(lock::Command),
    /// Rules that every resource in a scope must satisfy
    #[command(subcommand)]
    Policy(policy::Command),
    /// Limits on how many resources a scope may hold
    #[command(subcommand)]
    Quota(quota::Command),
    /// API tokens
    #[command(subcommand)]
    Token(access::Token),
    /// Roles and who has them
    #[command(subcommand)]
    Role(access::Role),
    /// Deliveries of the change feed
    #[command(subcommand)]
    Webhook(webhook::Command),
    /// The database
    #[command(subcommand)]
    Db(Db),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
enum Db {
    /// Copy every table to an unused database, such as from SQLite to PostgreSQL; stop the server first
    Copy {
        /// sqlite:PATH or postgres://…
        from: String,
        /// sqlite:PATH or postgres://…
        to: String,
    },
}

pub fn run() -> anyhow::Result<()> {
    let command = serve::with_config_file(Cli::command())?;
    let matches = command.get_matches();
    let cli = Cli::from_arg_matches(&matches)?;
    ensure!(
        cli.subscription.is_none() || !scope::names_whole_plane(&matches),
        "give --subscription or --whole-plane, not both"
    );
    ensure!(
        cli.subscription.is_none() || !matches!(cli.command, Command::Login(_)),
        "a sign-in keeps no subscription; give --subscription to each command, or set UCP_SUBSCRIPTION"
    );
    let runtime = new_runtime()?;
    let result = runtime.block_on(dispatch(cli));
    runtime.shutdown_background();
    match result {
        // As when a list goes to `head`. Any other command may have stopped short of its work.
        Err(error) if is_broken_pipe(&error) && only_prints(&matches) => Ok(()),
        other => other,
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn only_prints(matches: &ArgMatches) -> bool {
    match matches.subcommand() {
        Some((
            "list" | "show" | "violations" | "graph" | "history" | "outputs" | "inspect" | "completions" | "env"
            | "whoami",
            _,
        )) => true,
        Some(("activity" | "count" | "versions" | "openapi" | "explain", _)) => true,
        Some((_, inner)) => only_prints(inner),
        None => false,
    }
}

/// Refuses `--dry-run` where there is nothing to rehearse with.
fn check_dry_run(command: &Command) -> anyhow::Result<()> {
    match command {
        Command::Stack(command) if matches!(**command, stack::Command::Import(_)) => {
            bail!("`ucp stack import` has no --dry-run")
        }
        Command::Serve(_)
        | Command::Demo(_)
        | Command::Env
        | Command::Login(_)
        | Command::Logout
        | Command::Context(_)
        | Command::Console { .. }
        | Command::Db(_)
        | Command::Provider(provider::Command::Terraform { .. } | provider::Command::Check(_)) => {
            bail!("this command has no --dry-run")
        }
        _ => Ok(()),
    }
}

fn new_runtime() -> std::io::Result<Runtime> {
    // On one core, handing tasks between threads is pure cost.
    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    if !has_one_core {
        return Builder::new_multi_thread().enable_all().build();
    }
    // Longer runs of one kind of task, of about a millisecond, keep the processor's caches warm.
    Builder::new_current_thread().event_interval(255).enable_all().build()
}

async fn dispatch(
    Cli { command, output, dry_run, context: context_name, subscription, plane }: Cli,
) -> anyhow::Result<()> {
    let takes_crd = matches!(command, Command::Provider(provider::Command::Show { .. }));
    ensure!(output != Format::Crd || takes_crd, "only `ucp provider show` has the output crd");
    let draws = matches!(command, Command::Resource(resource::Command::Graph(_)));
    let is_diagram = matches!(output, Format::Dot | Format::Mermaid);
    ensure!(draws || !is_diagram, "only `ucp resource graph` has the outputs dot and mermaid");
    if dry_run {
        check_dry_run(&command)?;
    }
    let output = Output { format: output, is_dry_run: dry_run };
    let context_name = context_name.as_deref();
    // The variable may be left over from `ucp env`, so a context that is named by the flag keeps its own plane.
    let has_own_plane = context_name.is_some() && !matches!(command, Command::Login(_));
    let plane = plane.or_else(|| server_choice::variable("UCP_PLANE").filter(|_| !has_own_plane));
    let open = |output| {
        Context::from_environment(context_name, plane.as_deref(), output)?.in_subscription(subscription.as_deref())
    };
    let context = || open(output);
    match command {
        Command::Serve(serve) => serve.run().await,
        Command::Demo(demo) => demo.run().await,
        Command::Env => serve::print_environment(&context()?, context_name).await,
        Command::Console { no_open } => open_console(&context()?, no_open).await,
        Command::Login(login) => login.run(context_name, plane, output).await,
        Command::Logout => login::logout(context_name, output).await,
        Command::Context(command) => command.run(context_name, output).await,
        Command::Whoami => rights::whoami(&context()?).await,
        Command::CanI(command) => command.run(&context()?).await,
        Command::Subscription(command) => command.run(&context()?).await,
        Command::Group(command) => command.run(&context()?).await,
        Command::Resource(command) => command.run(&context()?).await,
        Command::Activity(command) => command.run(&context()?).await,
        Command::Provider(command) => command.run(&context()?).await,
        Command::Explain(command) => command.run(&context()?).await,
        Command::Plane(command) => command.run(&context()?).await,
        Command::Operation(command) => command.run(&context()?).await,
        Command::Stack(command) => {
            // A plan needs real answers to actions such as `listSecrets`. A stack's dry run ends after its plan.
            let client = open(Output { is_dry_run: false, ..output })?.client;
            command.run(&Context { client, output }).await
        }
        Command::Package(command) => command.run(output).await,
        Command::Lock(command) => command.run(&context()?).await,
        Command::Policy(command) => command.run(&context()?).await,
        Command::Quota(command) => command.run(&context()?).await,
        Command::Token(command) => command.run(&context()?).await,
        Command::Role(command) => command.run(&context()?).await,
        Command::Webhook(command) => command.run(&context()?).await,
        Command::Db(Db::Copy { from, to }) => copy_database(output, &from, &to).await,
        Command::Completions { shell } => print_completions(shell),
    }
}

async fn copy_database(output: Output, from: &str, to: &str) -> anyhow::Result<()> {
    let counts = ucp::copy_database(from, to).await?;
    output.list(["TABLE", "ROWS COPIED"], &counts, |(table, rows)| [(*table).into(), rows.to_string()])
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ucp", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

async fn open_console(Context { client, output }: &Context, no_open: bool) -> anyhow::Result<()> {
    let link = client.console_link().await?;
    output.done(&serde_json::json!({"url": link}), &link)?;
    if no_open {
        return Ok(());
    }
    let system_opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let opener = std::env::var("BROWSER").unwrap_or(system_opener.into());
    let started = std::process::Command::new(opener).arg(&link).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    if started.is_err() {
        output::note("No browser was found. Open the link yourself; it works once, within ten minutes.");
    }
    Ok(())
}
