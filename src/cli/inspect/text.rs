//! A summary as people read it. Names come from the file, so their control characters are escaped.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use indicatif::BinaryBytes;

use super::summary::{End, Ends, Summary};
use crate::cli::console::{BOLD, DIM};
use crate::format::record::Record;

/// A training graph may have thousands of sinks.
const SHOWN_ENDS: usize = 200;

pub struct Text<'a> {
    pub summary: &'a Summary,
    pub all_origins: bool,
}

fn size(bytes: usize) -> BinaryBytes {
    BinaryBytes(bytes as u64)
}

fn heading(f: &mut Formatter<'_>, title: impl fmt::Display) -> fmt::Result {
    writeln!(f, "\n{BOLD}{title}{BOLD:#}")
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let summary = self.summary;
        write_container(f, summary)?;
        for (key, ends) in &summary.signatures {
            heading(f, format_args!("Signature {}", key.escape_debug()))?;
            write_ends(f, ends)?;
        }
        if summary.signatures.is_empty() {
            heading(f, "Inputs and likely outputs")?;
            write_ends(f, &summary.ends)?;
        }

        heading(f, format_args!("Ops: {} nodes, {} functions", summary.nodes, summary.functions))?;
        write_counts(f, &summary.ops)?;
        let (constants, variables) = (&summary.constants, &summary.variables);
        heading(f, format_args!("Weights: {}", size(summary.weight_bytes)))?;
        writeln!(
            f,
            "  {} in {} constants, {} in {} variables",
            size(constants.bytes),
            constants.count,
            size(variables.bytes),
            variables.count
        )?;
        for weight in &summary.largest_weights {
            writeln!(
                f,
                "{:>14}  {} {}{:?}",
                size(weight.bytes).to_string(),
                weight.name.escape_debug(),
                weight.dtype,
                weight.shape
            )?;
        }
        if !summary.files.is_empty() {
            heading(f, "Files")?;
            summary.files.iter().try_for_each(|(name, &bytes)| {
                writeln!(f, "{:>14}  {}", size(bytes).to_string(), name.escape_debug())
            })?;
        }
        if let Some(record) = &summary.optimized {
            write_record(f, record, self.all_origins)?;
        }
        if summary.ops_without_kernel.is_empty() {
            return writeln!(f, "\nEvery op that the outputs need has a kernel here.");
        }
        heading(f, "Ops that have no kernel here: `optimize` keeps them, and `run` refuses them")?;
        write_counts(f, &summary.ops_without_kernel)
    }
}

fn write_container(f: &mut Formatter<'_>, summary: &Summary) -> fmt::Result {
    write!(f, "{BOLD}{}{BOLD:#}", summary.format)?;
    let details = [
        summary.version.as_ref().map(|version| format!("version {version}")),
        (!summary.tags.is_empty()).then(|| format!("tagged {}", summary.tags.join(","))),
        summary.tensorflow_version.as_ref().map(|version| format!("written by TensorFlow {version}")),
        summary.has_object_graph.then(|| "with an object graph".into()),
    ];
    details.iter().flatten().try_for_each(|detail| write!(f, ", {}", detail.escape_debug()))?;
    writeln!(f)?;
    summary
        .other_tags
        .iter()
        .try_for_each(|tags| writeln!(f, "It has another graph: --tags {}", tags.join(",").escape_debug()))
}

fn write_ends(f: &mut Formatter<'_>, ends: &Ends) -> fmt::Result {
    let described = |end: &End| {
        let sizes = end.shape.iter().flatten().map(|&size| if size < 0 { "?".into() } else { size.to_string() });
        let shape = end.shape.as_ref().map_or("[...]".into(), |_| format!("[{}]", Vec::from_iter(sizes).join(", ")));
        format!("{}{shape}", end.dtype.as_deref().unwrap_or("?"))
    };
    let all = || ends.inputs.iter().chain(&ends.outputs);
    let name_width = all().map(|end| end.name.len()).max().unwrap_or(0).min(60);
    let type_width = all().map(|end| described(end).len()).max().unwrap_or(0).min(60);
    for (side, ends) in [("input", &ends.inputs), ("output", &ends.outputs)] {
        for end in ends.iter().take(SHOWN_ENDS) {
            write!(f, "  {side:6}  {:name_width$}  ", end.name.escape_debug().to_string())?;
            match end.tensor == end.name {
                true => writeln!(f, "{}", described(end))?,
                false => writeln!(f, "{:type_width$}  {DIM}{}{DIM:#}", described(end), end.tensor.escape_debug())?,
            }
        }
        if ends.len() > SHOWN_ENDS {
            writeln!(f, "  and {} more {side}s, which --json lists", ends.len() - SHOWN_ENDS)?;
        }
    }
    Ok(())
}

fn write_counts(f: &mut Formatter<'_>, counts: &BTreeMap<String, usize>) -> fmt::Result {
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counts.into_iter().try_for_each(|(op, count)| writeln!(f, "{count:>8}  {}", op.escape_debug()))
}

fn write_record(f: &mut Formatter<'_>, record: &Record, all_origins: bool) -> fmt::Result {
    heading(f, format_args!("Optimized by graphfuse {}", record.version.escape_debug()))?;
    writeln!(
        f,
        "  options: --target {}",
        [std::slice::from_ref(&record.target), &record.options].concat().join(" ").escape_debug()
    )?;
    for (file, hash) in &record.input_sha256 {
        writeln!(f, "  SHA-256 of the input's {}: {}", file.escape_debug(), hash.escape_debug())?;
    }
    writeln!(f, "  variables folded into the graph: {}", record.folded_variables.len())?;
    let origins = || record.origins.iter().chain(record.origins_in_functions.values().flatten());
    let originals: usize = origins().map(|(_, originals)| originals.len()).sum();
    let hint = if all_origins { ":" } else { "; --origins lists them" };
    writeln!(f, "  {} nodes stand for {originals} original ones{hint}", origins().count())?;
    for (node, originals) in origins().filter(|_| all_origins) {
        writeln!(f, "    {}", node.escape_debug())?;
        originals.iter().try_for_each(|original| writeln!(f, "      {DIM}{}{DIM:#}", original.escape_debug()))?;
    }
    Ok(())
}
