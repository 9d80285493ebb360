"""Declares `toccf forget`."""

from typing import Any

import click

from toccf_cli.cli import flags
from toccf_cli.cli.flags import option
from toccf_cli.cli.help_sections import command
from toccf_cli.errors import UsageError


@command("--user --users")
@option("--user", "users", "ID", "A user to forget; repeats.", multiple=True)
@option("--users", "user_file", flags.FILE, "A file with an ID on each line, or a user column.")
@option("--encoding", "rules__encoding", "NAME", "That of the file, if it is not UTF-8.")
@flags.final_model_code
@flags.workers
@flags.common
def forget(**args: Any) -> None:
    """Erase users from every data set of the work directory, for good.

    The final models are fitted again without them, and later reads drop their rows. Results,
    reports and the rollback are deleted. The sources, and files written elsewhere, are not
    touched. With no user, it finishes a forget that was cut short.

    \b
    Examples:
      toccf forget --user 17850
      toccf forget --users requests.csv -c shop.yaml
    """
    from toccf_cli.workflows.forget import forget

    for name in (name for name in args["models"] if ":" not in name):
        raise UsageError(f"Every final model is fitted again, so leave out `-m {name}`.")
    erased = forget(flags.config_of(args), args["users"], args["user_file"])
    for name, erasure in erased.items():
        refitted = f", and fitted {', '.join(erasure.refitted)} again" * bool(erasure.refitted)
        click.echo(f"{name}: erased {erasure.users:,} user{'s' * (erasure.users != 1)}{refitted}.")
    if not erased:
        click.echo("Nothing is left to forget.")
