"""The engine from Python and asyncio, and the fairness of its batchers."""

import asyncio
import random
import threading
from concurrent.futures import wait

import numpy as np
import pytest
from serving_support import END, expected_text, stalled, wait_until

import tilecast as tc
from tilecast import Engine

ENDLESS = {"max_new_tokens": 2000, "suppress_tokens": [END]}


def test_futures_can_be_waited_for_or_awaited(llama):
    async def use(engine):
        pieces = [piece async for piece in engine.stream("ab", max_new_tokens=9)]
        return "".join(pieces), (await engine.generate("ab", max_new_tokens=9)).text

    with Engine(llama.pipeline) as engine:
        texts = asyncio.run(use(engine))
        with pytest.raises(tc.InputError, match="prompt is empty"):
            engine.generate("").result()
        with pytest.raises(tc.InputError, match="is for generation"):
            engine.embed(["a"])
        last = engine.generate("ab", max_new_tokens=9)
    assert {*texts, last.result(0).text} == {expected_text(llama.source, "ab", 9)}
    with pytest.raises(tc.ResourceError, match="closed"):
        engine.generate("a")
    assert not engine.batcher._thread.is_alive()


def test_cancelling_ends_the_work(llama):
    async def leave(engine):
        stream = engine.stream("a", **ENDLESS)
        await anext(stream)
        await stream.aclose()

    scheduler = llama.pipeline.scheduler
    with Engine(llama.pipeline, queue=1) as engine:
        asyncio.run(leave(engine))
        with stalled(llama.pipeline):
            request = engine.generate("a", **ENDLESS)
            wait_until(lambda: scheduler.running)
            assert request.cancel() and wait([request], 0).done
        wait_until(lambda: scheduler.is_idle)
        assert engine.batcher.tokens["generated"] < 2000


def test_closing_leaves_no_job_in_the_pipeline(llama):
    pipeline = tc.pipeline(llama.folder)
    engine = Engine(pipeline)
    closing = threading.Thread(target=engine.close, kwargs={"cancel": True})
    with stalled(pipeline):
        engine.generate("a", **ENDLESS)
        wait_until(lambda: pipeline.scheduler.running)
        closing.start()
        wait_until(engine.batcher._inbox.qsize)
    closing.join()
    assert pipeline.scheduler.is_idle


def test_direct_callers_share_the_batch(llama):
    with Engine(llama.pipeline) as engine:
        requests = [engine.generate(prompt, max_new_tokens=30) for prompt in "abc"]
        direct = llama.pipeline([*"abc"], max_new_tokens=30)
        assert [request.result().text for request in requests] == direct


@pytest.fixture
def batches(bert, monkeypatch):
    """The lengths of the texts in each batch that runs."""
    seen, embed = [], bert.pipeline.embed

    def recorded(encodings, prompt):
        seen.append([*map(len, encodings)])
        if 77 in seen[-1]:
            raise tc.InputError("not this one")
        return embed(encodings, prompt)

    monkeypatch.setattr(bert.pipeline, "embed", recorded)
    return seen


def words(tokens):
    return "w1 " * (tokens - 2)


def submitted_together(engine, requests, batches):
    """All are in the batcher's hands when its second batch begins. None counts as a query."""
    engine.batcher._longest_query = 0
    with stalled(engine.pipeline):
        futures = [engine.embed(requests[0])]
        wait_until(lambda: batches)
        for texts in requests[1:]:
            futures.append(engine.embed(texts))
            wait_until(lambda: engine.batcher._others._inbox.qsize() == len(futures) - 1)
    wait(futures)
    return futures


def test_a_short_request_overtakes_a_large_one_and_goes_alone(bert, batches):
    with Engine(bert.pipeline, batch_tokens=200) as engine:
        submitted_together(engine, [[words(50)] * 12, [words(3)]], batches)
    assert batches == [[50] * 4, [3], [50] * 4, [50] * 4]


def test_a_query_waits_for_no_batch_and_no_helper(bert, monkeypatch):
    go_on, expected = threading.Event(), bert.pipeline([words(3)])

    def held_unless_short(work, size_of):
        return lambda given, option: (size_of(given) < 20 or go_on.wait(60)) and work(given, option)

    embed = held_unless_short(bert.pipeline.embed, lambda encodings: len(encodings[0]))
    tokenize = held_unless_short(bert.pipeline.tokenize, lambda text: len(text) // 10)
    monkeypatch.setattr(bert.pipeline, "embed", embed)
    monkeypatch.setattr(bert.pipeline, "tokenize", tokenize)
    with Engine(bert.pipeline, batch_tokens=100) as engine:
        try:
            held = [engine.embed([words(50)]), *(engine.embed([words(90)] * 9) for _ in range(5))]
            np.testing.assert_array_equal(engine.embed([words(3)]).result(30), expected)
            assert not any(request.done() for request in held)
        finally:
            go_on.set()
    assert engine.batcher.tokens["prompt"] == 50 + 5 * 9 * 90 + 3


def test_short_texts_do_not_starve_a_passage(bert, batches):
    with Engine(bert.pipeline, batch_tokens=5) as engine:
        submitted_together(engine, [[words(5)] * 100, [words(100)]], batches)
    assert 15 < batches.index([100]) < 25


def test_a_result_or_a_fault_stays_with_its_request(bert, batches):
    draw = random.Random(0)
    requests = [
        [f"w{draw.randrange(90)} " * draw.randrange(70) for _ in range(draw.randint(1, 5))]
        for _ in range(20)
    ]
    with Engine(bert.pipeline, batch_tokens=400) as engine:
        *futures, faulty = submitted_together(engine, [*requests, [words(77)]], batches)
    assert max(map(sum, batches)) <= 400 and any(77 in lengths[1:] for lengths in batches)
    assert isinstance(faulty.exception(), tc.InputError)
    for texts, future in zip(requests, futures, strict=True):
        np.testing.assert_array_equal(future.result(), bert.pipeline(texts))


def test_the_queue_is_also_bounded_by_tokens(bert, monkeypatch):
    monkeypatch.setattr("tilecast.serving.admission.MOST_TOKENS_PENDING", 100)
    with Engine(bert.pipeline) as engine, stalled(bert.pipeline):
        engine.embed([words(60)])
        wait_until(lambda: engine.admission._started)
        with pytest.raises(tc.ResourceError, match="full, with 60 tokens"):
            engine.embed([words(60)]).result()


def test_short_prompts_do_not_starve_a_long_one(llama):
    pipeline = tc.pipeline(llama.folder)
    pipeline.scheduler.add(long := pipeline.job("x" * 1000, max_new_tokens=1))
    for _ in range(20):
        pipeline.scheduler.add(pipeline.job("a", max_new_tokens=1))
        pipeline.scheduler.take_turn()
    assert long.is_done


def test_a_second_turn_does_not_wait_for_new_prompts(llama):
    pipeline = tc.pipeline(llama.folder)
    pipeline("x" * 1000, max_new_tokens=1)
    prompts = "a" * 600, "b" * 600, "x" * 1000 + "Go on."
    for job in (jobs := [pipeline.job(prompt, max_new_tokens=1) for prompt in prompts]):
        pipeline.scheduler.add(job)
    for _ in range(2):
        pipeline.scheduler.take_turn()
    assert [job.is_done for job in jobs] == [False, False, True]


def test_prompts_that_come_together_read_what_they_share_once(llama):
    prompts = [
        "x" * 600 + letter * length for letter, length in zip("abc", (400, 9, 200), strict=True)
    ]
    prompts.append(prompts[1])
    made = tc.pipeline(llama.folder).generate(prompts, max_new_tokens=5)
    assert sum(it.prompt_tokens - it.cached_tokens for it in made) == 600 + 400 + 9 + 200 + 1
    assert [it.text for it in made] == [expected_text(llama.source, it, 5) for it in prompts]


def test_a_cancelled_job_leaves_a_queue_that_does_not_move(llama):
    pipeline = tc.pipeline(llama.folder)
    scheduler, jobs = pipeline.scheduler, [pipeline.job("a", **ENDLESS) for _ in range(3)]
    scheduler.capacity = 100
    for job in jobs:
        scheduler.add(job)
    jobs[2].is_cancelled = True
    scheduler.take_turn()
    assert (scheduler.running, [*scheduler.waiting]) == (jobs[:1], jobs[1:2])


def test_a_repeated_prompt_does_not_crowd_out_other_prefixes(llama):
    pipeline = tc.pipeline(llama.folder)
    for prompt in ("y" * 50, "x" * 50, *("x" * length for length in range(49, 9, -1))):
        pipeline(prompt, max_new_tokens=1)
    assert pipeline.generate("y" * 50, max_new_tokens=1).cached_tokens == 49


def test_a_busy_caller_does_not_starve_an_update(llama):
    pipeline = tc.pipeline(llama.folder)
    scheduler, updated = pipeline.scheduler, threading.Event()
    updater = threading.Thread(target=scheduler.between_jobs, args=[updated.set])
    with scheduler._turn(unless=lambda: False):
        updater.start()
        wait_until(lambda: scheduler._urgent)
    scheduler.take_turn()
    assert updated.is_set()
    updater.join()
