"""A server with OpenAI's HTTP protocol: `python -m pumice.llm.serve MODEL`."""
