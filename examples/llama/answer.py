"""Continues a text: answer.py LLAMA FOLDER PROMPT [FLAGS OF LLAMA]...

It needs `pip install tokenizers`, and the folder's tokenizer.json.
"""

import subprocess
import sys

from tokenizers import Tokenizer


def main(llama: str, folder: str, prompt: str, *flags: str) -> int:
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokens = tokenizer.encode(prompt).ids
    shown = len(tokenizer.decode(tokens))
    command = [llama, folder, "--tokens", ",".join(map(str, tokens)), "--stop", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as model:
        for line in model.stdout or ():
            tokens.append(int(line.split()[1]))
            # A token may end within a character, which then waits for the next one.
            text = tokenizer.decode(tokens).rstrip("\ufffd")
            print(text[shown:], end="", flush=True)
            shown = max(shown, len(text))
    print()
    return model.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 3 else __doc__)
