"""The protocols of vLLM and vLLM-Omni."""
