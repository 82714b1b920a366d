//! The README and the walk-throughs, run as they are written.

use crate::harness::*;
use crate::peers::listening;

/// The commands of a page as one script. One that is marked as refused must fail, and say what its comment says.
fn script_of(page: &str) -> String {
    let checked = |line: &str| match line.split_once(" # refused: ") {
        Some((command, reason)) => format!(
            "said=$({command} 2>&1) && exit 1; grep '{reason}' <<< \"$said\" || {{ echo \"$said\"; exit 1; }}\n"
        ),
        None => format!("{line}\n"),
    };
    commands_of(page, "# ").concat().lines().map(checked).collect()
}

#[tokio::test]
async fn a_team_gets_a_subscription() {
    let desk = Desk::new(&[]).await;
    let printed = desk.shell(&script_of("docs/first-team.md")).await;
    assert!(printed.contains("Tag it with owner=NAME."), "{printed}");
    assert!(printed.lines().any(|row| row.starts_with("pay/dev ") && row.contains("orders")), "{printed}");
    assert_eq!(desk.shell("ucp subscription list -o name").await, "");
}

#[tokio::test]
#[ignore = "needs Python and curl"]
async fn a_pipeline_deploys_to_a_new_provider() {
    const END_THE_PROVIDER: &str = "trap 'kill $(jobs -p) 2> /dev/null || true' EXIT\n";
    let desk = Desk::new(&[]).await;
    let script = script_of("docs/first-provider.md").replace("9100", &free_port().to_string());
    let printed = desk.shell(&[END_THE_PROVIDER, &script].concat()).await;
    for expected in ["Only ucp may call.", "Acme.Dns/records  www   Succeeded", r#""192.0.2.99" -> "192.0.2.10""#] {
        assert!(printed.contains(expected), "{expected}: {printed}");
    }
    assert_eq!(desk.shell("ucp subscription list -o name; ucp provider list -o name").await, "");
}

#[tokio::test]
#[ignore = "needs Python and curl"]
async fn the_readmes_example_works() {
    let desk = Desk::new(&[]).await;
    let (_provider, address) = listening("python3", "examples/provider.py", &[]).await;
    let example = &commands_of("README.md", "## Use it")[0];
    let printed = desk.shell(&example.replace("manifest.yaml", &format!("manifest.yaml --address {address}"))).await;
    assert!(printed.contains(r#""name":"first""#), "{printed}");
    assert_eq!(desk.shell("ucp group list -o name").await, "");
}
