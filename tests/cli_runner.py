from typer.testing import CliRunner

from protonbs.cli.main import app


def run_cli(*arguments, exit_code=0):
    """Run `protonbs` in process, and check its exit code."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.stderr
    return result
