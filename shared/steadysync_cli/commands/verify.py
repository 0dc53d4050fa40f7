"""Verifying a destination, and settling the differences that were found."""

from pathlib import Path
from typing import Annotated

import typer

from steadysync.wording import plural
from steadysync_cli.client import Api, segment, sync_path
from steadysync_cli.commands import group
from steadysync_cli.display import Reply, coloured, counts, exact, failure_name, print_page, print_run, report, took
from steadysync_cli.failure import Failure
from steadysync_cli.following import exit_unless_succeeded, follow
from steadysync_cli.options import Limit, RunId, SyncName, Timeout, seconds
from steadysync_cli.output import AsJson, Yes, confirm, print_json, say, to_json

Csv = Annotated[Path | None, typer.Option("--csv", metavar="FILE", dir_okay=False, help="Write the report there too.")]
IgnoreExtra = Annotated[bool, typer.Option("--ignore-extra", help="Exit 0 even if there are extra records.")]
_SHOWN = 20


def register(app: typer.Typer) -> None:
    app.command()(verify)
    app.command()(verifications)
    differences = group("List, repair or accept what verifications have found.")
    differences.command("list")(list_differences)
    differences.command("report")(show_report)
    for action in (repair, accept, reopen):
        differences.command()(action)
    app.add_typer(differences, name="differences")


def verify(
    sync: SyncName,
    repair: Annotated[
        bool | None,
        typer.Option(
            help="Send missing and different records again. By default, as `verify.repair` says.", show_default=False
        ),
    ] = None,
    sample: Annotated[int | None, typer.Option(min=1, metavar="N", help="Check this many records, not all.")] = None,
    ignore_extra: IgnoreExtra = False,
    csv: Csv = None,
    timeout: Timeout = None,
    as_json: AsJson = False,
) -> None:
    """Check that the destination holds what was delivered. Exits 0 only if nothing differs."""
    api, timeout_s = Api(), seconds("--timeout", timeout)
    run = follow(api, api.post(f"{sync_path(sync)}/runs", kind="verify", repair=repair, sample=sample), timeout_s)
    _print_report(api, run, csv, as_json=as_json)
    _exit_unless_same(api, run, ignore_extra=ignore_extra)


def verifications(sync: SyncName, limit: Limit = 20, as_json: AsJson = False) -> None:
    """List a sync's verifications, the automatic ones too."""
    print_page(
        Api().page(f"{sync_path(sync)}/verifications", limit),
        ["run", "started", "asked", "status", "records", "took", "failure"],
        lambda run: [
            run["id"],
            exact(run["started_at"] or run["queued_at"]),
            None if run["verification"]["automatic"] else "yes",
            coloured(run["status"]),
            counts(run),
            took(run),
            failure_name(run),
        ],
        empty=f"No verifications yet. Start one with `steadysync verify {sync}`.",
        as_json=as_json,
    )


def list_differences(
    sync: SyncName,
    accepted: Annotated[bool, typer.Option("--accepted", help="Those that have been accepted.")] = False,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List the differences that are open."""
    _print_differences(Api().page(f"{sync_path(sync)}/differences", limit, accepted=accepted), as_json=as_json)


def show_report(run: RunId, csv: Csv = None, as_json: AsJson = False) -> None:
    """Show what one verification found."""
    api = Api()
    found = api.get(f"/runs/{segment(run)}")
    if not found["verification"]:
        raise Failure("That run is no verification.", f"`steadysync verifications {found['sync']}` lists them.")
    _print_report(api, found, csv, as_json=as_json)


def repair(sync: SyncName, timeout: Timeout = None, as_json: AsJson = False) -> None:
    """Send the records that were found missing or different again."""
    api, timeout_s = Api(), seconds("--timeout", timeout)
    run = follow(api, api.post(f"{sync_path(sync)}/differences/repair"), timeout_s)
    _print_report(api, run, None, as_json=as_json)
    _exit_unless_same(api, run, ignore_extra=True)


def accept(
    sync: SyncName,
    keys: Annotated[list[str] | None, typer.Argument(metavar="[KEY]...", help="Only these records.")] = None,
    fields: Annotated[
        list[str] | None, typer.Option("--field", metavar="NAME", help="Only this field that differs in every record.")
    ] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Leave the destination as it is, and report these differences no more."""
    api, path = Api(), f"{sync_path(sync)}/differences"
    as_of = api.get(path, limit=1)["as_of"]
    if not (keys or fields):
        confirm(f"Accept every open difference of {sync}?", yes=yes)
    done = api.post(f"{path}/accept", keys=keys or None, fields=fields or None, as_of=as_of)
    report(done, f"Accepted {plural(done['differences'], 'difference')}.", as_json=as_json)


def reopen(sync: SyncName, as_json: AsJson = False) -> None:
    """Take back every acceptance."""
    done = Api().post(f"{sync_path(sync)}/differences/reopen")
    sentence = f"Took back {plural(done['differences'], 'acceptance')}. The next verification looks at them afresh."
    report(done, sentence, as_json=as_json)


def _print_report(api: Api, run: Reply, csv: Path | None, *, as_json: bool) -> None:
    found = api.page(f"/runs/{run['id']}/differences", 0 if as_json else _SHOWN)
    if as_json:
        print_json({**run, "differences": found["items"]})
    else:
        print_run(run)
        if found["items"]:
            say()
            _print_differences(found | {"next": None}, as_json=False)
        if found["next"]:
            say(f"There are more. See `steadysync differences report {run['id']} --csv FILE`.", err=True)
    if csv:
        try:
            csv.write_bytes(api.request("GET", f"/runs/{run['id']}/report.csv", raw=True))
        except OSError as error:
            hint = f"Try `steadysync differences report {run['id']} --csv FILE`."
            raise Failure(f"{csv} cannot be written: {error.strerror}.", hint) from None


def _print_differences(page: Reply, *, as_json: bool) -> None:
    print_page(
        page,
        ["key", "kind", "repaired", "fields", "sent", "destination", "note"],
        lambda one: [
            one["key"],
            coloured(one["kind"]),
            "yes" if one["repaired"] else None,
            ", ".join(one["fields"]),
            *(side and to_json(side) for side in (one["sent"], one["held"])),
            one["advice"],
        ],
        empty="No differences.",
        as_json=as_json,
    )


def _exit_unless_same(api: Api, run: Reply, *, ignore_extra: bool) -> None:
    exit_unless_succeeded(run)
    found, sync = run["verification"], run["sync"]
    # A sample also looks at the open differences outside it, and does not count them.
    standing = api.get(sync_path(sync))["verification"] or {}
    if left := max(found["missing"] + found["different"] - found["repaired"], standing.get("differences", 0)):
        next_step = f"Use `steadysync differences repair {sync}`, or `steadysync differences accept {sync}`."
        say(f"The destination has {plural(left, 'difference')}. {next_step}", err=True)
        raise typer.Exit(1)
    if found["extra"] and not ignore_extra:
        next_step = f"If that is as it should be, use `steadysync differences accept {sync}`, or --ignore-extra."
        say(f"The destination has {plural(found['extra'], 'extra record')}. {next_step}", err=True)
        raise typer.Exit(1)
