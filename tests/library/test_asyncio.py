import asyncio
import inspect
import threading

import numpy as np
import pytest
from support.calls import in_loop, until
from support.sound import FRANCE, STORY, wav

import antiphon
from antiphon import Audio, ModelError


def test_every_method_of_the_engine_has_an_awaitable_form_with_the_same_arguments():
    methods = {name: method for name, method in vars(antiphon.Engine).items() if not name.startswith("_")}
    blocking = [name for name, method in methods.items() if not inspect.iscoroutinefunction(method)]
    assert len(methods) == 2 * len(blocking)
    for name in blocking:
        assert inspect.signature(methods[f"a{name}"]) == inspect.signature(methods[name])


@in_loop
async def test_the_loop_runs_while_a_model_loads_and_leaving_closes_the_engine(steady_voice):
    async with antiphon.Engine(tts=steady_voice(), allow_slow=True) as engine:
        with engine._loader._loading:  # as while another model loads
            speaking = asyncio.create_task(engine.aspeak("Hello."))
            await asyncio.sleep(0.05)
            assert not speaking.done()
        assert (await speaking).text == "Hello."
        stream = await engine.aopen_speech()
    with pytest.raises(ModelError, match="closed"):
        await stream.areceive()


@in_loop
async def test_a_cancelled_job_stops_and_frees_its_slot(engine, say):
    taken, fed = lambda: sum(engine._client.admission.taken.values()), []
    recording = wav(np.tile(say(FRANCE), 600))
    for job in (engine.aspeak(STORY * 2000), engine.atranscribe(recording, progress=lambda *at: fed.append(at))):
        task = asyncio.create_task(job)
        await until(taken)
        task.cancel()
        await asyncio.wait([task])
        await until(lambda: not taken(), 10)
    assert all(done_s < total_s / 2 for done_s, total_s in fed)


@in_loop
async def test_a_stream_that_opens_after_its_wait_was_cancelled_is_closed(steady_voice):
    async with antiphon.Engine(tts=steady_voice(), allow_slow=True) as engine:
        with engine._loader._loading, pytest.raises(TimeoutError):
            await asyncio.wait_for(engine.aopen_speech(), 0.05)
        await until(lambda: all(thread.name != "antiphon-open_speech" for thread in threading.enumerate()))
        assert engine._client.has("tts") and not engine._client.has_leaked
        assert not any(engine._client.admission.taken.values())


@in_loop
async def test_a_wait_that_times_out_does_not_end_the_events(engine):
    async with await engine.aopen_speech() as stream:
        events = aiter(stream)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(events), 0.01)
        with pytest.raises(TimeoutError):
            await stream.areceive(0.01)
        with pytest.raises(TimeoutError):
            stream.receive(0.01)
        await stream.apush(STORY)
        stream.finish()
        heard = []
        while not heard or heard[-1] is not None:
            try:
                heard.append(await asyncio.wait_for(anext(events, None), 0.002))
            except TimeoutError:
                continue
    assert "".join(event.text for event in heard if isinstance(event, Audio)) == STORY
    assert stream.receive(0) is None
