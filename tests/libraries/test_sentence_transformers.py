import torch
import transformers
from checks import WHOLE_MODEL, assert_same
from sentence_transformers import SentenceTransformer
from test_llm_folders import byte_tokenizer


def test_a_model_takes_the_gpu_unless_told_otherwise():
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=257, num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained("model")
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    tokenizer.save_pretrained("model")
    here, on_cpu = SentenceTransformer("model"), SentenceTransformer("model", device="cpu")
    assert (here.device.type, on_cpu.device.type) == ("vulkan", "cpu")
    texts = ["Pumice floats.", "So does wood, most of the time."]
    assert_same(*(torch.tensor(model.encode(texts)) for model in (here, on_cpu)), WHOLE_MODEL)
