"""Public logs that other people's recorders wrote."""

import pytest

from tabagent_cli.decisions import read_set

PUBLIC_LOGS = [
    ("aidoczh/openai-cookbook-zh", "drone_training.jsonl", "openai-chat", 103, 103, 15),
    ("microsoft-foundry/fine-tuning", "datagen-ToolUse-FineTuneSupervised-valid.jsonl", "openai-chat", 55, 223, 10),
    ("NVIDIA-NeMo/Gym", "workplace_assistant/data/example_rollouts.jsonl", "openai-responses", 5, 8, 7),
    ("NVIDIA-NeMo/Gym", "example_multi_step/data/example_rollouts.jsonl", "openai-responses", 5, 16, 2),
    ("d-kimuson/claude-code-viewer", "5c0375b4-57a5-4f26-b12d-d022ee4e51b7.jsonl", "anthropic", 1, 21, 7),
    ("langchain-ai/deepagents", "summarization_seed_messages.json", "langchain", 1, 2, 1),
    ("langchain-ai/skills-benchmarks", "trace_top_customers.jsonl", "langsmith", 1, 3, 2),
    ("langfuse/langfuse", "pydantic-ai-tools-2025-12-04.json", "langfuse", 1, 4, 4),
    ("langfuse/langfuse", "langgraph-2025-08-22.json", "langfuse", 1, 1, 1),
    ("strands-agents/evals", "openai_agents_genai_live_spans.json", "otel-genai", 1, 5, 4),
    ("agentevals-dev/agentevals", "tempo_export_with_batches.json", "otel-genai", 1, 1, 1),
    ("strands-agents/evals", "openai_agents_openinference_live_spans.json", "openinference", 1, 4, 3),
    ("evilmartians/agent-prism", "smol_deep_research_agent.json", "openinference", 1, 2, 2),
    ("hiyouga/LLaMA-Factory", "glaive_toolcall_en_demo.json", "sharegpt", 300, 211, 51),
    ("meridianlabs-ai/inspect_scout", "openhands_hello-world.trajectory.json", "atif", 1, 2, 2),
    ("devhelmhq/mcp-recorder", "mock_session.json", "mcp", 1, 4, 4),
    ("google/adk-samples", "123.session.json", "adk", 1, 6, 3),
    ("microsoft/AgentRx", "tau_dataset_failed.json", "tau-bench", 29, 284, 15),
    ("sierra-research/tau-bench", "gpt-4o-airline.json", "tau-bench", 200, 1164, 14),
]


@pytest.mark.parametrize(("repository", "name", "format", "runs", "calls", "tools"), PUBLIC_LOGS)
def test_counts(extracted, mirror, repository, name, format, runs, calls, tools):
    (path,) = (mirror / repository).rglob(name)
    summary, _ = extracted(path)
    assert (summary.format, summary.runs, summary.tool_calls, summary.distinct_tools) == (format, runs, calls, tools)


def test_tau2_decisions_are_those_of_the_reference_set(extracted, mirror, reference_sets):
    def shown(decision_set):
        fields = ("request", "last_user", "last_result")
        return {(*map(one.context.get, fields), one.history, one.chosen) for one in decision_set.decisions}

    _, ours = extracted(mirror / "*" / "tau2-bench", masked=False)
    assert not shown(read_set(reference_sets / "tau2-next")) - shown(ours)
