"""The command `harness schema`."""

import click


@click.command()
def schema() -> None:
    """Print the JSON Schema of matrix files, for editors."""
    import json

    from harness.matrix import json_schema

    click.echo(json.dumps(json_schema(), indent=2))
