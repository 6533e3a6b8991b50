"""AppWorld: tool shortlisting, app selection and sub-agent routing, from its official layout."""

from collections.abc import Sequence

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.benchmarks import Benchmark, Files, Task
from tabagent_cli.benchmarks.appworld.download import KNOWN_INVALID_OUTCOMES, Options, find_root, get, is_here
from tabagent_cli.benchmarks.appworld.tasks import (
    app_candidates,
    app_decisions,
    complexity_set,
    read_difficulties,
    read_successful_runs,
    routing_decisions,
    shortlister_decisions,
    system_candidates,
    tool_candidates,
    tool_decisions,
)
from tabagent_cli.benchmarks.appworld.world import Experiment, find_solutions, read_experiments, read_world
from tabagent_cli.decisions import DecisionSet, Kind

__all__ = ["Options", "get", "is_here", "load"]

EDITION = "official"

OTHER_LABELS = "not the paper's runs: labels come from official solutions and other agents' runs"
OTHER_CUGA_RUNS = "not the paper's runs: its CUGA trajectories are not public"
OTHER_SYSTEMS = "not the paper's runs: rewards come from the experiments at hand"
OTHER_COMPLEXITY = "the paper names this decision and gives no figure for it"

NO_SOLUTIONS = (
    "no task has an official solution or a successful run with logs/api_calls.jsonl that uses these apps;"
    " add runs with `--set data.outputs=FOLDER`"
)
NO_SHORTLISTS = (
    "no successful trajectory in data.cuga has a shortlister call followed by an `api_call` step in one of data.apps;"
    " add the folder in which CUGA's tool registry logs its calls, or leave data.cuga out"
)
NO_RATINGS = "no task has a `difficulty` in its ground_truth/metadata.json or in an experiment's evaluation"
NO_SYSTEMS = (
    "needs the outcomes of two systems or more on the same test tasks; run `appworld download experiment-outputs`"
    " in the AppWorld root, or add runs with `--set data.outputs=FOLDER`"
)


def load(options: Options, files: Files) -> Benchmark:
    root = find_root(options.root, files.report)
    world = read_world(root)
    if "apps" in options.model_fields_set:
        _check_names("data.apps", "app", options.apps, list(world.tools_by_app))
    benchmark = Benchmark(EDITION, [])
    experiments = read_experiments(root, options.outputs, benchmark.notes)
    cuga_runs = read_successful_runs(options.cuga, world, benchmark.notes)
    solutions = find_solutions(world, experiments, cuga_runs, benchmark.notes)
    if difficulties := read_difficulties(world, experiments):
        complexity = Task("task-complexity", complexity_set(world, difficulties), differs_from_paper=OTHER_COMPLEXITY)
        benchmark.for_studies[complexity.name] = complexity
    else:
        benchmark.missing_for_studies["task-complexity"] = NO_RATINGS

    if options.cuga:
        shortlists = shortlister_decisions(cuga_runs, world, options.apps)
        differs, lacking = OTHER_CUGA_RUNS, NO_SHORTLISTS
    else:
        shortlists = tool_decisions(world, solutions, options.apps, difficulties)
        differs, lacking = OTHER_LABELS, NO_SOLUTIONS
    if shortlists:
        tools = DecisionSet.build(tool_candidates(world, options.apps), shortlists, Kind.RANKING)
        benchmark.tasks.append(Task("tool-shortlisting", tools, differs_from_paper=differs))
    else:
        benchmark.missing["tool-shortlisting"] = lacking

    if solutions:
        apps = DecisionSet.build(app_candidates(world), app_decisions(world, solutions), Kind.MULTI_LABEL)
        benchmark.tasks.append(Task("app-selection", apps, differs_from_paper=OTHER_LABELS))
    else:
        benchmark.missing["app-selection"] = NO_SOLUTIONS

    if routes := routing_decisions(world, _with_valid_outcomes(experiments, options, benchmark.notes)):
        systems = DecisionSet.build(system_candidates(routes), routes, Kind.POLICY)
        by_task = systems.with_decisions(route.model_copy(update={"group": route.id}) for route in systems.decisions)
        benchmark.tasks.append(Task("subagent-routing", systems, "strict", OTHER_SYSTEMS))
        benchmark.tasks.append(Task("subagent-routing", by_task, "paper", OTHER_SYSTEMS))
        benchmark.notes.append(f"Routing: {len(systems.ids)} systems on {len(routes)} test tasks.")
    else:
        benchmark.missing["subagent-routing"] = NO_SYSTEMS
    return benchmark


def _with_valid_outcomes(experiments: Sequence[Experiment], options: Options, notes: list[str]) -> list[Experiment]:
    names = [experiment.name for experiment in experiments]
    named_by_user = [name for name in options.invalid_outcomes if name not in KNOWN_INVALID_OUTCOMES]
    _check_names("data.invalid_outcomes", "experiment", named_by_user, names)
    if invalid := [name for name in names if name in options.invalid_outcomes]:
        notes.append(f"Left out of routing for invalid outcomes: {', '.join(invalid)}.")
    return [experiment for experiment in experiments if experiment.name not in invalid]


def _check_names(option: str, noun: str, given: Sequence[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            raise TabAgentError(f"{option}: unknown {noun} {name!r}{suggestion(name, known)}")
