"""`gguf-bleu pull`, `models` and `doctor`."""

import sys
from typing import Any

import click

from gguf_bleu import __version__
from gguf_bleu.cli import options
from gguf_bleu.text import printable, size


@click.command(cls=options.Command, settings="PullSettings")
@options.models
def pull(models: tuple[str, ...], **given: Any) -> None:
    """Download models without running them, and print their paths.

    A damaged file is fetched again. Levels that are not published are made. The test set and the
    prompt matter only to tuned levels and --imatrix auto.

    \b
    Example:
      gguf-bleu pull llama-2-7b --quants Q4_K_M,Q8_0
    """
    from gguf_bleu import api
    from gguf_bleu.cli import progress

    with progress.display() as listener:
        paths = api.pull(models, on_event=listener, **given)
    for path in paths:
        click.echo(printable(str(path)))


@click.group(cls=options.Group, settings="FolderSettings", invoke_without_command=True)
@options.as_json
@click.pass_context
def models(ctx: click.Context, models_dir: str | None, as_json: bool) -> None:
    """List the models on this machine and Llama 2's, with what fits.

    \b
    Example:
      gguf-bleu models
    """
    if ctx.invoked_subcommand:
        return
    from dataclasses import asdict
    from itertools import groupby

    from gguf_bleu import storage
    from gguf_bleu.cli import output
    from gguf_bleu.experiment import inventory
    from gguf_bleu.experiment.machine import this_machine

    machine, folder = this_machine(), storage.models_dir(models_dir)
    known, local = inventory.catalogue_models(machine), inventory.local_models(folder, machine)
    if as_json:
        output.print_json(
            {"catalogue": list(map(asdict, known)), "local": list(map(asdict, local))}
        )
        return
    groups: dict[tuple[str, str], list[inventory.ListedFile]] = {}
    for item in sorted(local, key=lambda item: -item.size):
        groups.setdefault((item.model, item.store), []).append(item)
    listed = [
        (*(("", "") if n else names), item.level or "", size(item.size), item.fit)
        for names, group in sorted(groups.items(), key=lambda group: group[0][0].lower())
        for n, item in enumerate(group)
    ]
    if listed:
        output.show(output.table_lines(("On this machine", "In", "Level", "Size", "Fits"), listed))
    else:
        output.say("No model is on this machine yet.")
    output.say(f"\nThe models folder is {folder}. Llama 2 can be downloaded by name:\n")
    families = {name: list(group) for name, group in groupby(known, lambda item: item.name)}
    rows = [
        (str(row[0].level), *(f"{size(item.size):>7}  {item.fit}" for item in row))
        for row in zip(*families.values(), strict=True)
    ]
    output.show(output.table_lines(("Level", *families), rows))
    output.say(
        "\nNext to each size is where it would run: GPU, CPU, 26/33 (layers on the GPU), or no (too "
        "large). Tight means that you must close other programs. Name one as "
        "llama-2-7b:Q4_K_M or llama-2-7b.Q4_K_M.gguf, and a chat model as llama-2-7b-chat."
    )


@models.command(cls=options.Command, settings="FolderSettings")
@options.models
@click.pass_context
def remove(ctx: click.Context, models: tuple[str, ...], models_dir: str | None) -> None:
    """Delete files that gguf-bleu has downloaded or made. Their stored results stay usable.

    MODEL is a name from the list, with :LEVEL for only that one.

    \b
    Example:
      gguf-bleu models remove llama-2-7b:Q2_K
    """
    from gguf_bleu import storage
    from gguf_bleu.cli import progress
    from gguf_bleu.weights import removal

    assert ctx.parent
    folder = storage.models_dir(models_dir or ctx.parent.params["models_dir"])
    with progress.display() as listener:
        removed = removal.remove(models, folder, listener)
    for path, freed in removed.items():
        click.echo(printable(f"Removed {path} ({size(freed)})"), err=True)


@click.command(cls=options.Command, settings="FolderSettings")
def doctor(models_dir: str | None) -> None:
    """Check the installation, the memory and the GPUs.

    It compares each GPU's arithmetic with the CPU's, and says how to fix what is wrong.

    \b
    Example:
      gguf-bleu doctor
    """
    from gguf_bleu import storage
    from gguf_bleu.cli import output
    from gguf_bleu.engine import builds, graphics
    from gguf_bleu.engine.processor import processor_name
    from gguf_bleu.errors import RunError
    from gguf_bleu.experiment import inventory
    from gguf_bleu.experiment.machine import this_machine

    gpu = graphics.find()
    facts = [
        ("gguf-bleu", f"{__version__}, Python {sys.version.split()[0]}, {sys.executable}"),
        ("Build", f"{builds.REQUIREMENT} for {builds.built()}" if builds.libraries() else "none"),
        ("GPU", gpu.name if gpu else "none found"),
        ("Models", str(storage.models_dir(models_dir))),
        ("Runs", str(storage.runs_dir())),
    ]
    problems = []
    try:
        machine = this_machine()
    except RunError as error:
        cause = str(error).partition("\n")[0]
        problems.append(f"{cause}\nRun: {builds.reinstall_command('auto')}")
    else:
        hardware = []
        for device in machine.devices:
            problem = inventory.driver_problem(device)
            problems += [problem] if problem else []
            memory = f"{size(device.free)} of {size(device.total)} free"
            outcome = "FAILS its check" if problem else "agrees with the CPU"
            hardware.append((device.name, f"{device.description}, {memory}, {outcome}"))
        facts[3:3] = [
            *hardware,
            ("CPU", f"{processor_name()}, {machine.cores} cores"),
            ("Memory", f"{size(machine.free)} free, up to {size(machine.capacity)} usable"),
        ]
        problems += filter(None, [builds.idle_gpu(lambda: bool(machine.devices))])
    output.show(output.fact_lines(facts))
    for remark in problems or ["All is well."]:
        click.echo(f"\n{printable(remark)}")
    sys.exit(1 if problems else 0)
