"""Discovery with an LLM, in the paper's stages. The LLM writes card entries, and code decides which of them may run."""
