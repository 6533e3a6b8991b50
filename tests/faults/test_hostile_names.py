"""A tool's name and a request may be anything. tests/report covers the reports, and tests/serving the metric labels."""

from markdown_it import MarkdownIt

from tests.log_files import chat_run, write_lines

CONTROL, MARKUP = "\x1b]0;title\x07\x1b[2J", "<script>alert(1)</script>[bold][/nosuch]"
TOOLS = [f"{CONTROL}clear", f"{MARKUP}page", "=cmd|x"]


def test_no_command_lets_them_drive_a_terminal_or_a_page(tabagent, tmp_path):
    runs = [
        chat_run(f"{CONTROL}{MARKUP} job {number} of sort {'abc'[number % 3] * 4}", TOOLS[number % 3], task_id=number)
        for number in range(30)
    ]
    write_lines(tmp_path / "log", runs)
    commands = [
        "scan log",
        "onboard log --out o",
        "train o/set --out head",
        "synth o/set --out more",
        "schema discover o/set --out card",
        "schema show card",
        "eval o/set --kind single-class --out results",
        "replay o/head log --compare",
        "promote head o/head log --force",
    ]
    for command in commands:
        done = tabagent(*command.split())
        assert done.stdout
        assert not {"\x1b", "\x07"} & {*done.stdout, *done.stderr}, command
    rendered = [MarkdownIt().render(page.read_text()) for page in tmp_path.rglob("*.md")]
    for page in (*rendered, *(page.read_text() for page in tmp_path.rglob("*.html"))):
        assert "<script>alert" not in page
