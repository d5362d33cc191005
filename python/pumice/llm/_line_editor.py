"""Reading messages from a terminal."""

from collections.abc import Iterator

from prompt_toolkit import PromptSession
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import create_output


def _enter(event: KeyPressEvent) -> None:
    """Not every terminal marks a paste, but then more text has already come after the Enter."""
    buffer = event.current_buffer
    keys = [press.key for press in event.key_processor.input_queue]
    if not buffer.text.startswith("/") and any(not isinstance(key, Keys) for key in keys):
        is_pair = (event.key_sequence[0].key, keys[0]) == (Keys.ControlM, Keys.ControlJ)
        buffer.insert_text("" if is_pair else "\n")
    else:
        buffer.validate_and_handle()


def typed_messages() -> Iterator[str]:
    """Until Ctrl-D. The history is not written to any file."""
    keys = KeyBindings()
    keys.add("enter")(_enter)
    keys.add("c-j")(_enter)
    keys.add("tab")(lambda event: event.current_buffer.insert_text("\t"))
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    session: PromptSession[str] = PromptSession(
        "> ",
        multiline=True,
        key_bindings=keys,
        enable_suspend=True,
        output=create_output(always_prefer_tty=True),
    )
    while True:
        try:
            yield session.prompt()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
