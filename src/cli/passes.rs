//! `graphfuse passes`: lists the passes and rules in the order in which they run.

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};

use super::console::{BOLD, Console, DIM};
use crate::error::Result;
use crate::ops::Target;
use crate::optimize::{Catalog, Listing, OptimizeOptions};

const EXAMPLES: &str = "\
Examples:
  graphfuse passes --target tensorflow
  graphfuse passes --rules mine.rules";

/// List the passes and rules, each with its targets
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Passes {
    /// List only what runs for this target: graphfuse, annc or tensorflow
    #[arg(long)]
    target: Option<Target>,
    /// Also check and list a file of your own rules; may repeat
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

impl Passes {
    pub fn execute(self, console: &Console) -> Result<()> {
        let mut listings =
            Catalog::load(&OptimizeOptions { rules: self.rules, ..OptimizeOptions::default() })?.listings();
        listings.retain(|listing| self.target.is_none_or(|target| listing.targets.contains(&target)));
        if self.json {
            return console.print_json(&listings.iter().map(as_json).collect::<Vec<_>>());
        }
        let width = listings.iter().map(|listing| listing.name.len()).max().unwrap_or(0);
        let line = |listing: &Listing| {
            let targets = if listing.targets == Target::ALL { "all".into() } else { target_names(listing).join(",") };
            format!("  {:width$}  {DIM}{targets:15}{DIM:#}  {}\n", listing.name, listing.summary)
        };
        let phase = |listings: &[Listing]| {
            format!("{BOLD}{}{BOLD:#}\n{}", listings[0].stage.0.name(), listings.iter().map(line).collect::<String>())
        };
        console.print(listings.chunk_by(|a, b| a.stage.0 == b.stage.0).map(phase).collect::<String>())
    }
}

fn target_names(listing: &Listing) -> Vec<&'static str> {
    listing.targets.iter().map(|target| target.name()).collect()
}

fn as_json(listing: &Listing) -> Value {
    let source = listing.source.as_ref().map(|(file, line)| format!("{file}:{line}"));
    let (phase, targets) = (listing.stage.0.name(), target_names(listing));
    json!({"name": listing.name, "summary": listing.summary, "phase": phase, "targets": targets, "source": source})
}
