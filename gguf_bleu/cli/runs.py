"""`gguf-bleu runs`."""

import click

from gguf_bleu.cli import options


@click.group(invoke_without_command=True)
@options.as_json
@click.pass_context
def runs(ctx: click.Context, as_json: bool) -> None:
    """List, show and remove stored runs.

    \b
    Examples:
      gguf-bleu runs
      gguf-bleu runs show 3f9a
    """
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_runs, as_json=as_json)


@runs.command("list")
@options.as_json
def list_runs(as_json: bool) -> None:
    """List the stored runs, oldest first.

    \b
    Example:
      gguf-bleu runs list --json
    """
    from dataclasses import asdict

    from gguf_bleu.cli import output
    from gguf_bleu.results import listing

    entries = listing.stored_runs()
    if as_json:
        output.print_json({"runs": [asdict(entry) for entry in entries]})
    elif not entries:
        output.say("No runs are stored yet. To make one: gguf-bleu eval MODEL")
    else:
        rows = []
        for e in entries:
            outcome = e.status if e.bleu is None else f"BLEU {e.bleu:.1f}"
            head = "  ".join(filter(None, [e.model, outcome, e.created[:10]]))
            rows.append((e.id, "\n".join(filter(None, [head, e.test_set, e.settings, e.problem]))))
        output.show(output.fact_lines(rows))


@runs.command()
@click.argument("run", shell_complete=options.complete_run)
@options.as_json
def show(run: str, as_json: bool) -> None:
    """Show a run's result, and all that is needed to reproduce it.

    \b
    Example:
      gguf-bleu runs show 3f9a
    """
    from gguf_bleu.cli import output, screen
    from gguf_bleu.report import wording
    from gguf_bleu.results import listing
    from gguf_bleu.text import printable

    result, provenance, details = listing.describe(run)
    if as_json:
        output.print_json((result.to_dict() if result else {}) | details)
        return
    if result:
        output.show([*screen.in_full(result), ""])
    facts = [("Status", details["status"]), *wording.provenance(provenance)]
    output.show(output.fact_lines([*facts, ("Stored in", details["file"])]))
    # Not wrapped, so that they can be copied.
    click.echo(printable(f"\nThe prompt:\n{provenance.prompt}"))
    if details["command"]:
        click.echo(printable(f"\nTo repeat it:\n{details['command']}"))


@runs.command()
@options.runs
def remove(runs: tuple[str, ...]) -> None:
    """Delete stored runs.

    \b
    Example:
      gguf-bleu runs remove 3f9a b71e
    """
    from gguf_bleu.runs import store

    for name in store.remove(runs):
        click.echo(f"Removed {name}", err=True)
