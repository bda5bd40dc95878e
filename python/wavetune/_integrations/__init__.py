"""The ops inside other programs: transformers, and the serving engines vLLM and SGLang."""
