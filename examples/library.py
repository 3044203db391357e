"""A conversation in this process, with no server: python examples/library.py QUESTION.wav REPLY.wav"""

import sys

import numpy as np
import soundfile

import antiphon

question, rate = soundfile.read(sys.argv[1], dtype="float32", always_2d=True)
reply = [np.zeros(0, np.float32)]


def on_event(event: antiphon.Event) -> None:
    if isinstance(event, antiphon.Transcript):
        print("You:", event.text)
    elif isinstance(event, antiphon.Audio):
        reply.append(event.samples)  # a live program plays these, and stops playing at SpeechStarted
    elif isinstance(event, antiphon.ReplyEnded):
        print("Agent:", event.error or event.text)


# For a better chat model: antiphon.Engine(llm="http://127.0.0.1:8080/v1", llm_model="...")
with antiphon.Engine() as engine, engine.open_conversation(sample_rate=rate) as stream:
    ended = stream.on_event(on_event)
    stream.push(question.mean(axis=1))  # a microphone's chunks go in the same way
    stream.finish()
    ended.result()
soundfile.write(sys.argv[2], np.concatenate(reply), rate)
