//! The manual is true: its commands run, its links lead somewhere, and its generated pages are current.

use std::fmt::Write;
use std::path::Path;

use super::*;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The files under a folder of the repository, in order.
pub fn files_under(folder: &str) -> Vec<PathBuf> {
    let (mut files, mut pending) = (Vec::new(), vec![Path::new(ROOT).join(folder)]);
    while let Some(path) = pending.pop() {
        match std::fs::read_dir(&path) {
            Ok(entries) => pending.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => files.push(path),
        }
    }
    files.sort();
    files
}

pub fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let mut pages = [files_under("README.md"), files_under("docs"), files_under("passes")].concat();
    pages.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[cfg(unix)]
#[test]
fn every_command_that_is_shown_runs() {
    let mut commands = 0;
    for page in pages() {
        let (shell, text) = (Shell::new(), read(&page).replace("\\\n", " "));
        std::os::unix::fs::symlink(Path::new(ROOT).join("testdata"), shell.path("testdata")).unwrap();
        std::fs::create_dir(shell.path("target")).unwrap();
        for line in blocks(&text, "sh").flat_map(str::lines) {
            if let Some(arguments) =
                ["graphfuse ", "cargo run --release -- "].iter().find_map(|start| line.strip_prefix(start))
            {
                shell.succeeds(arguments.split(" #").next().unwrap());
                commands += 1;
            }
        }
    }
    assert!(commands > 10);
}

#[test]
fn every_link_leads_to_a_file() {
    for page in pages() {
        let text = read(&page);
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.contains("://") && !target.contains(' ')) {
            assert!(page.with_file_name(target).exists(), "{} links to {target}", page.display());
        }
    }
}

#[test]
fn the_guides_example_adds_a_fusion() {
    let guide = read("docs/rules.md");
    assert_eq!(blocks(&guide, "rules").next().unwrap(), read("testdata/rules/scaled_tanh.rules"));
    let (shell, rules) = (Shell::new(), "@rules/gate.pbtxt --rules @rules/scaled_tanh.rules");
    shell.succeeds(&format!("optimize {rules} -o gate.pbtxt --target tensorflow --require scaled_tanh=1"));
    let graph = std::fs::read_to_string(shell.path("gate.pbtxt")).unwrap();
    assert_eq!((graph.matches("op: \"ScaledTanh\"").count(), graph.matches("op: \"Tanh\"").count()), (1, 1), "{graph}");
    let miss = &shell.json(&format!("explain {rules} --rule scaled_tanh --json"))[0];
    assert_eq!((&miss["line"], miss["expected"].as_str()), (&6.into(), Some("`c > 0`")));
    assert!(miss["found"].as_str().unwrap().contains("-1.5"), "{miss}");
}

#[test]
fn the_list_of_passes_is_current() {
    let mut page = "# Passes and rules\n\n`graphfuse passes` prints this list, and a test writes this page from it. \
                    [rewrites.md](rewrites.md) says what they may change.\n"
        .to_owned();
    let listings = Shell::new().json("passes --json");
    for phase in listings.as_array().unwrap().chunk_by(|a, b| a["phase"] == b["phase"]) {
        let text = |value: &Value| value.as_str().unwrap().replace('|', "\\|").replace('*', "\\*");
        write!(page, "\n## {}\n\n| name | targets | what it does |\n| --- | --- | --- |\n", text(&phase[0]["phase"]))
            .unwrap();
        for listing in phase {
            let targets: Vec<String> = listing["targets"].as_array().unwrap().iter().map(text).collect();
            let targets = if targets.len() == graphfuse::Target::ALL.len() { "all".into() } else { targets.join(", ") };
            writeln!(page, "| `{}` | {targets} | {} |", text(&listing["name"]), text(&listing["summary"])).unwrap();
        }
    }
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        std::fs::write(Path::new(ROOT).join("docs/passes.md"), &page).unwrap();
    }
    pretty_assertions::assert_eq!(read("docs/passes.md"), page, "UPDATE_GOLDEN=1 writes it anew");
}

#[test]
fn no_module_uses_one_below_it() {
    let architecture = read("docs/architecture.md");
    let layers: Vec<&str> =
        architecture.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    let folders =
        std::fs::read_dir(Path::new(ROOT).join("src")).unwrap().flatten().filter(|entry| entry.path().is_dir());
    assert_eq!(folders.count(), layers.len());
    for (depth, layer) in layers.iter().enumerate() {
        for path in
            files_under(&format!("src/{layer}")).into_iter().filter(|path| !path.to_string_lossy().contains("test"))
        {
            let source = read(&path);
            let code = source
                .split("#[cfg(test)]\nmod tests {")
                .next()
                .unwrap()
                .lines()
                .filter(|line| !line.trim().starts_with("//"));
            for line in code {
                let below = layers[depth + 1..].iter().find(|lower| {
                    line.contains(&format!("crate::{lower}::")) || line.contains(&format!("crate::{lower};"))
                });
                assert_eq!(below, None, "{}: {line}", path.display());
            }
        }
    }
}
