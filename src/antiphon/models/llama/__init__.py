"""Chat models in the Llama, Mistral, Qwen 2 and Qwen 3 layouts."""
