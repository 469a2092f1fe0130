//! Help, colour, quiet and pipes.

use super::*;

#[test]
fn every_command_has_examples_and_completions() {
    let (shell, completions) = (Shell::new(), Shell::new().succeeds("completions bash"));
    for command in graphfuse::internal::cli::command().get_subcommands().map(|command| command.get_name()) {
        assert!(
            shell.succeeds(&format!("{command} --help")).contains(&format!("\n  graphfuse {command} ")),
            "{command}"
        );
        assert!(completions.contains(command));
    }
}

#[test]
fn notes_go_to_standard_error_unless_it_is_to_be_quiet() {
    let shell = scaling();
    assert!(shell.run("optimize scaling.pbtxt -o out.pb").stderr.contains("sinks are taken: y"));
    let quiet = shell.run("optimize scaling.pbtxt -o out.pb --quiet");
    assert_eq!((quiet.status, &*quiet.stdout, &*quiet.stderr), (Some(0), "", ""));
}

#[test]
fn colour_needs_a_terminal_or_a_request_and_yields_to_no_color() {
    let is_coloured = |variables: &[&str]| {
        let shell = Shell::new();
        let output = shell.command("passes").envs(variables.iter().map(|name| (name, "1"))).output().unwrap();
        output.stdout.contains(&0x1b)
    };
    assert_eq!([&[][..], &["CLICOLOR_FORCE"], &["CLICOLOR_FORCE", "NO_COLOR"]].map(is_coloured), [false, true, false]);
}

#[test]
fn a_closed_pipe_ends_a_command_in_silence() {
    let (shell, (reader, writer)) = (Shell::new(), std::io::pipe().unwrap());
    drop(reader);
    let output = shell.command("passes").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
}
