"""Small tokenizers, chat templates in each syntax for tool calls, and a model to go with them."""

import tokenizers
import transformers
from decoders import decoder

SPECIAL = ["<|pad|>", "<|begin|>", "<|done|>"]  # as the ids in `decoders.SIZES`
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
_WORDS = 'the of and to in is it name {" ": ", "} arguments function parameter user assistant'


def template(call, calls="{% for c in calls %}CALL{% endfor %}", opening=""):
    """`call` writes the call `c`, whose function is `f`."""
    written = calls.replace("CALL", "{% set f = c.function %}" + call, 1)
    return (
        "{% if tools %}<|begin|>tools {{ tools | tojson }}<|done|>{% endif %}"
        "{% for m in messages %}<|begin|>{{ m.role }} {{ m.name }}\n"
        "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
        "{{ m.content }}{% set calls = m.tool_calls %}"
        f"{{% if calls %}}{written}{{% endif %}}<|done|>{{% endfor %}}"
        f"{{% if add_generation_prompt %}}<|begin|>assistant \n{opening}{{% endif %}}"
    )


_ARGUMENTS = "{{ f.arguments | tojson }}"
_OBJECT = '{"name": "{{ f.name }}", "arguments": ' + _ARGUMENTS
_PAIRS = "{% for key, x in f.arguments.items() %}"
_VALUE = "{{ x if x is string else x | tojson }}"
_COMMA = "{{ '' if loop.last else ', ' }}"
# Thinking is off unless it is asked for, and then the prompt opens the block.
_SWITCH = "<think>{% if not enable_thinking %}</think>{% endif %}"

TEMPLATES = {
    "objects": template(f"<tool_call>\n{_OBJECT}}}\n</tool_call>{{{{ '\\n' }}}}"),
    "bare": template(
        "{% if loop.length > 1 %}{{ raise_exception('one call only') }}{% endif %}"
        + _OBJECT.replace('"arguments"', '"parameters"')
        + "}"
    ),
    "listed": template(
        "{% if c.id | length != 9 %}{{ raise_exception('an id has 9 characters') }}{% endif %}"
        + f'{_OBJECT}, "id": "{{{{ c.id }}}}"}}{_COMMA}',
        "[TOOL_CALLS][{% for c in calls %}CALL{% endfor %}]",
    ),
    "named": template("[TOOL_CALLS]{{ f.name }}[ARGS]" + _ARGUMENTS),
    "quoted": template("<tool_call>{{ f.name + ' ' + f.arguments }}</tool_call>"),
    "tagged": template(
        f"<tool_call>\n<function={{{{ f.name }}}}>\n{_PAIRS}<parameter={{{{ key }}}}>\n{_VALUE}\n"
        "</parameter>\n{% endfor %}</function>\n</tool_call>"
    ),
    "keyed": template(
        f"<tool_call>{{{{ f.name }}}}{_PAIRS}<key>{{{{ key }}}}</key><value>{_VALUE}</value>"
        "{% endfor %}</tool_call>"
    ),
    "python": template(
        "{{ f.name }}(" + _PAIRS + "{{ key }}={{ x | tojson }}" + _COMMA + "{% endfor %})" + _COMMA,
        "<tool_call>[{% for c in calls %}CALL{% endfor %}]</tool_call>",
    ),
}
SWITCHED = template(f"<tool_call>\n{_OBJECT}}}\n</tool_call>", opening=_SWITCH)
WITHOUT_TOOLS = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<assistant>"


def _finished(core, chat_template, special):
    core.add_special_tokens([*SPECIAL, *special])
    core.add_tokens(MARKERS)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, chat_template=chat_template, eos_token="<|done|>"
    )


def byte_level(chat_template=SWITCHED, special=("[TOOL_CALLS]", "[ARGS]"), normalizer=None):
    core = tokenizers.Tokenizer(tokenizers.models.BPE())
    core.normalizer = normalizer
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=290,
        special_tokens=SPECIAL,
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator([_WORDS], trainer)
    return _finished(core, chat_template, special)


def sentencepiece(chat_template=SWITCHED):
    """It puts a space before a text, and spells what it lacks in bytes."""
    pieces = [*SPECIAL, *(f"<0x{i:02X}>" for i in range(256)), "▁", "a", "b", "▁a", "ab"]
    ids = {piece: i for i, piece in enumerate(pieces)}
    merges = [("▁", "a"), ("a", "b")]
    core = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, byte_fallback=True))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = tokenizers.decoders
    core.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", left=1)]
    )
    return _finished(core, chat_template, ())


def write_checkpoint(folder, **generation):
    """The model has a few more tokens than its tokenizer, as most have."""
    model, tokenizer = decoder(num_hidden_layers=1), byte_level()
    model.generation_config.update(**generation)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def tool(name, properties, **more):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}
