"""`tabagent proxy`: relay an agent's LLM calls, with fewer tools in each, and record them."""
