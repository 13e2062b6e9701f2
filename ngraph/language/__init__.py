"""`ng.LanguageModel`: text generation from a GGUF file or a Hugging Face folder.

`model` has the class, and `decoder` the network, which is written with the graph API. `gguf_source` and
`folder_source` read a model's `config`, its weights and its tokenizer. `blocks` and `weights` keep the
weights quantized. `sampling`, `streaming` and `chat` turn logits into text, and messages into a prompt.
"""
