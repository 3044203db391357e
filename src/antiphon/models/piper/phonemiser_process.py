"""The phonemiser's process: phonemiser_process.py CONFIG_JSON DOWNLOAD_FOLDER. A line of JSON in, and one out."""

import json
import os
import sys
from pathlib import Path
from typing import Any


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the libraries print, and may quote the caller
    os.dup2(1, 2)

    def send(**fields: Any) -> None:
        print(json.dumps(fields), file=answers)

    try:
        from piper import PiperConfig, PiperVoice

        unused = {"num_symbols": 0, "num_speakers": 0, "audio": {"sample_rate": 0}, "phoneme_id_map": {}}
        config = PiperConfig.from_dict(unused | json.loads(sys.argv[1]))
        voice = PiperVoice(session=None, config=config, download_dir=Path(sys.argv[2]))
        voice.phonemize("a")  # some languages import and download only now
    except Exception as error:
        return send(error=str(error), lacks_module=isinstance(error, ImportError))
    send(is_ready=True)
    for line in sys.stdin:
        try:
            text, config.espeak_voice = json.loads(line)
            send(sentences=voice.phonemize(text))
        except Exception as error:
            send(error=type(error).__name__)


if __name__ == "__main__":
    main()
