//! Tests of the real binary, over real sockets and databases.
//!
//! They use SQLite, or PostgreSQL when `UCP_TEST_POSTGRES` is the URL of a server. Those that need
//! outside programs are ignored by default; `.ci/run` installs the programs and runs everything.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod harness;

mod access;
mod activity;
mod azure;
mod bounds;
mod budgets;
mod cli;
mod cli_changes;
mod console;
mod counts;
mod crds;
mod databases;
mod deployments;
mod dry_runs;
mod far_teams;
mod faults;
mod feed;
mod groups;
mod identity;
mod instances;
mod inventory;
mod keyless;
mod kinds;
mod kit;
mod leases;
mod limits;
mod login;
mod manifests;
mod objects;
mod openapi;
mod operators;
mod packages;
mod peers;
mod planes;
mod policies;
mod protection;
mod proxying;
mod quotas;
mod references;
mod registry;
mod round_trips;
mod schemas;
mod shares;
mod stack_plans;
mod stack_revisions;
mod stack_secrets;
mod stacks;
mod staples;
mod subscriptions;
mod sweep;
mod terms;
mod terraform;
mod tracking;
mod upgrades;
mod versions;
mod walk_throughs;
mod webhooks;
mod writer;
