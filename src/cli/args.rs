//! The flags that several commands share.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use clap::builder::RangedU64ValueParser;

use super::console::Console;
use crate::error::Result;
use crate::exec::{RunOptions, SessionOptions};
use crate::format;
use crate::limits::Limits;
use crate::model::{Model, Selection};
use crate::wire::MOST_NESTING;

/// How to read a model, and which part of it to take.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Choosing what to compute")]
pub struct ModelArgs {
    /// Outputs by their keys in the signature, or tensors as name or name:1 [default: the signature's outputs, or a graph's sinks]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub outputs: Vec<String>,
    /// Tensors that callers feed, where they are not placeholders
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub inputs: Vec<String>,
    /// A signature of a SavedModel [default: serving_default, or the only one]
    #[arg(long, value_name = "KEY")]
    pub signature: Option<String>,
    /// The tags of one graph of a SavedModel [default: serve]
    #[arg(long, value_name = "TAGS", value_delimiter = ',')]
    pub tags: Vec<String>,
    #[command(flatten)]
    limits: LimitArgs,
    /// Let the model read this file, or those in this folder, besides a SavedModel's own assets; may repeat
    #[arg(long = "allow-folder", value_name = "PATH")]
    pub allowed_folders: Vec<PathBuf>,
    /// Map the weights' files instead of reading them, for tables larger than memory. Nothing may overwrite them meanwhile
    #[arg(long)]
    map_weights: bool,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Limits")]
pub struct LimitArgs {
    /// The largest computed tensor, as in 512M or 8G
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes, default_value_t = Limits::default().max_tensor_bytes)]
    max_tensor_bytes: usize,
    /// The most memory for the tensors of one run
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes, default_value_t = Limits::default().max_run_bytes)]
    max_run_bytes: usize,
    /// The most dimensions of a tensor
    #[arg(long, value_name = "N", default_value_t = Limits::default().max_rank)]
    max_rank: usize,
    /// The most pixels of one decoded image
    #[arg(long, value_name = "N", default_value_t = Limits::default().max_image_pixels)]
    max_image_pixels: usize,
    /// The most loop iterations, and the most function calls, in one run
    #[arg(long, value_name = "N", default_value_t = Limits::default().max_loop_iterations)]
    max_loop_iterations: u64,
    /// How deep functions, conds and loops may call one another
    #[arg(long, value_name = "N", value_parser = depth(512), default_value_t = Limits::default().max_call_depth)]
    max_call_depth: usize,
    /// How deep messages and expressions may nest in a model or a rule file
    #[arg(long, value_name = "N", value_parser = depth(MOST_NESTING), default_value_t = Limits::default().max_nesting)]
    max_nesting: usize,
}

impl LimitArgs {
    pub fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.max_tensor_bytes = self.max_tensor_bytes;
        limits.max_run_bytes = self.max_run_bytes;
        limits.max_rank = self.max_rank;
        limits.max_image_pixels = self.max_image_pixels;
        limits.max_loop_iterations = self.max_loop_iterations;
        limits.max_call_depth = self.max_call_depth;
        limits.max_nesting = self.max_nesting;
        limits
    }
}

impl ModelArgs {
    pub fn selection(&self) -> Selection {
        Selection { outputs: self.outputs.clone(), inputs: self.inputs.clone(), signature: self.signature.clone() }
    }

    pub fn limits(&self) -> Limits {
        self.limits.limits()
    }

    pub fn load_options(&self) -> format::LoadOptions {
        format::LoadOptions {
            tags: self.tags.clone(),
            limits: self.limits(),
            allowed_folders: self.allowed_folders.clone(),
            copy_weights: !self.map_weights,
            defer_weights: false,
        }
    }

    /// Reads a model with its weights, to run it.
    pub fn load(&self, path: &std::path::Path, console: &Console) -> Result<Model> {
        console.progress("Reading the model", || format::load(path, &self.load_options()))
    }

    /// Reads a model whose weights mostly pass through, or are not needed.
    pub fn open(&self, path: &std::path::Path, console: &Console) -> Result<Model> {
        let options = format::LoadOptions { defer_weights: true, ..self.load_options() };
        console.progress("Reading the model", || format::load(path, &options))
    }

    /// Says which outputs are taken, where nothing names them.
    pub fn note_outputs(&self, model: &Model, console: &Console) {
        if self.outputs.is_empty() && model.signatures.is_empty() {
            let sinks = model.likely_outputs();
            let more = if sinks.len() > 20 { format!(" and {} more", sinks.len() - 20) } else { String::new() };
            let shown = sinks[..sinks.len().min(20)].join(",");
            console.note(format_args!("no --outputs given, so the graph's sinks are taken: {shown}{more}"));
        }
    }
}

/// How to evaluate a model.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Evaluating")]
pub struct EvaluationArgs {
    /// Inputs: an .npz, name=file.npy, a TensorFlow Serving .json request, or a TFRecord file; may repeat
    #[arg(long = "feed", value_name = "FEED")]
    pub feeds: Vec<String>,
    /// The most threads that work on one run [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    threads: Option<u16>,
    /// Keep to direct convolution, which rounds more like TensorFlow's
    #[arg(long)]
    no_winograd: bool,
    /// Fail a run that takes longer than this
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    pub deadline: Option<Duration>,
}

impl EvaluationArgs {
    pub fn session_options(&self, model: &ModelArgs) -> SessionOptions {
        SessionOptions {
            selection: model.selection(),
            threads: self.threads.map_or(0, usize::from),
            limits: model.limits(),
            winograd: !self.no_winograd,
            regions: true,
            block_rows: None,
            allowed_folders: model.allowed_folders.clone(),
        }
    }

    /// The options of a run that starts now.
    pub fn run_options(&self) -> RunOptions {
        RunOptions {
            deadline: self.deadline.and_then(|span| Instant::now().checked_add(span)),
            ..RunOptions::default()
        }
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.feeds.iter().map(|feed| format::split_feed_argument(feed).1.to_owned()).collect()
    }
}

/// Refuses an output that would replace one of the files that a command reads.
pub fn spare(output: Option<&PathBuf>, inputs: &[&[PathBuf]]) -> Result<()> {
    output.map_or(Ok(()), |output| format::spare_inputs(output, &inputs.concat()))
}

/// Each level takes room on the stack, which nothing can enlarge.
fn depth(most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(..=most as u64)
}

pub fn parse_bytes(text: &str) -> Result<usize, String> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_uppercase();
    let power = ["", "K", "M", "G", "T"].iter().position(|&known| known == unit.trim_end_matches(['I', 'B']));
    let bytes = power.and_then(|power| digits.parse::<usize>().ok()?.checked_mul(1024usize.checked_pow(power as u32)?));
    bytes.ok_or_else(|| "expected a number of bytes, with K, M, G or T after it if you like".into())
}

pub fn parse_seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or_else(|| "expected a number of seconds, such as 0.5".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_units() {
        assert_eq!(["100", "2k", "3MiB", "1 GB"].map(parse_bytes), [100, 2 << 10, 3 << 20, 1 << 30].map(Ok));
        assert!(["", "G", "1.5G", "-1", "1X", "99999999999T"].iter().all(|text| parse_bytes(text).is_err()));
    }
}
