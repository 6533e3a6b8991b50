"""Print docs/commands.md from the commands' own help: python scripts/command_reference.py > docs/commands.md"""

from inspect import cleandoc

from typer.main import get_command

from tabagent_cli.cli import app

PREFACE = """\
# Commands

`tabagent COMMAND --help` shows the same. Results go to standard output, and progress and errors to standard error. The
exit status is 0 for success, 1 for a check or a promotion that fails, and 2 for bad input. `tabagent --version` prints
the version, and `tabagent --install-completion` sets up completion for bash, zsh, fish or PowerShell.
"""


def leaves(group, path="tabagent"):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from leaves(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def row(parameter):
    is_option = parameter.param_type_name == "option"
    names = (
        (*parameter.opts, *parameter.secondary_opts) if is_option else (parameter.metavar or parameter.name.upper(),)
    )
    default = "" if parameter.default in (None, False) or not parameter.show_default else f"`{parameter.default}`"
    cells = (
        ", ".join(f"`{name}`" for name in names),
        parameter.help or "",
        "required" if parameter.required else default,
    )
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def section(path, command):
    rows = [row(parameter) for parameter in command.params if not parameter.hidden]
    table = ["| Argument | Meaning | Default |", "|---|---|---|", *rows, ""] if rows else []
    examples = [
        line.strip().replace(r"\[", "[") for line in (command.epilog or "").splitlines() if line.startswith("  ")
    ]
    code = ["```sh", *examples, "```", ""] if examples else []
    return "\n".join([f"## {path}", "", cleandoc(command.help), "", *table, *code])


def reference():
    return "\n".join([PREFACE, *(section(*leaf) for leaf in leaves(get_command(app)))])


if __name__ == "__main__":
    print(reference(), end="")
