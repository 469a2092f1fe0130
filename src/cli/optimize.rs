//! `graphfuse optimize`: rewrites a model, saves it, and says what changed.

use std::fmt;
use std::path::PathBuf;

use clap::Args;

use super::args::ModelArgs;
use super::console::{BOLD, Console};
use super::rewrites::RewriteArgs;
use crate::error::Result;
use crate::format;
use crate::ops::Target;
use crate::optimize::Report;

const SHOWN_VARIABLES: usize = 5;

const EXAMPLES: &str = "\
Examples:
  graphfuse optimize saved_model/ -o optimized/
  graphfuse optimize saved_model/ -o optimized/ --target tensorflow --keep-variables
  graphfuse optimize frozen.pb -o fused.pb --outputs scores --set is_training=false";

/// Rewrite a model, and print what changed
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Optimize {
    /// A GraphDef, a MetaGraphDef, a SavedModel or a folder of versions
    model: PathBuf,
    /// Where the result goes. A name that ends in .pb or .pbtxt gets a frozen GraphDef
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Drop the object graph of a TF2 export, and all that only it needs
    #[arg(long)]
    serving_only: bool,
    #[command(flatten)]
    rewrites: RewriteArgs,
    #[command(flatten)]
    selection: ModelArgs,
}

impl Optimize {
    pub fn execute(self, console: &Console) -> Result<()> {
        let model = self.selection.load(&self.model, console)?;
        self.selection.note_outputs(&model, console);
        let mut options = self.rewrites.options(&model, &self.selection)?;
        options.serving_only = self.serving_only;
        options.freeze = model.envelope.export.is_some() && format::is_graph_def_path(&self.output);
        let (optimized, report) = console.progress("Optimizing", || model.optimize(&options))?;
        console.progress("Writing the model", || format::save(&optimized, &self.output))?;
        report.notes.iter().for_each(|note| console.note(note));
        if console.is_quiet() { Ok(()) } else { console.print(Summary(&report)) }
    }
}

struct Summary<'a>(&'a Report);

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let report = self.0;
        writeln!(f, "{BOLD}{} nodes -> {}{BOLD:#}", report.nodes_before(), report.nodes_after())?;
        report.rewrites().try_for_each(|(rule, count)| writeln!(f, "{count:>8}  {rule}"))?;
        if let variables @ [_, ..] = &report.folded_variables[..] {
            let more = if variables.len() > SHOWN_VARIABLES { ", ..." } else { "" };
            let shown = variables[..variables.len().min(SHOWN_VARIABLES)].join(", ");
            writeln!(
                f,
                "Variables folded into the graph: {} ({shown}{more}). --keep-variables keeps them.",
                variables.len()
            )?;
        }
        f.write_str(match report.needs() {
            Target::Tensorflow => "Loads in graphfuse, and in stock TensorFlow and TensorFlow Serving.",
            Target::Annc => "Loads in graphfuse, in ANNC's TensorFlow, and in TensorFlow with graphfuse's op library.",
            Target::Graphfuse => "Loads in graphfuse, and in TensorFlow with graphfuse's op library.",
        })?;
        if report.needs() != Target::Tensorflow {
            f.write_str(" For a stock TensorFlow Serving, use --target tensorflow.")?;
        }
        Ok(())
    }
}
