"""`pprof_run.scope` changes nothing in how an async generator behaves."""

import asyncio
import types
import weakref

import pytest

from pprof_run.collectors.agent import api


async def echo(seen):
    try:
        while True:
            try:
                seen.append((yield len(seen)))
            except KeyError as error:
                seen.append(repr(error))
    finally:
        await asyncio.sleep(0)
        seen.append("closed")


async def send_throw_and_close(function):
    generator = function(seen := [])
    answers = [await generator.asend(None), await generator.asend("a"), await generator.athrow(KeyError("b"))]
    await generator.aclose()
    failing = function(seen)
    await anext(failing)
    with pytest.raises(ZeroDivisionError):
        await failing.athrow(ZeroDivisionError())
    await anext(left_open := function(seen))
    return answers, seen, left_open


def test_values_and_exceptions_reach_it(monkeypatch, caplog):
    scopes = []
    reports = types.SimpleNamespace(open_scope=lambda name, _: name, close_scope=scopes.append)
    monkeypatch.setattr(api, "_agent", types.SimpleNamespace(reports=reports))
    expected = [0, 1, 2], ["a", "KeyError('b')", "closed", "closed", "closed"]
    assert asyncio.run(send_throw_and_close(echo))[:2] == expected
    assert asyncio.run(send_throw_and_close(api.scope("echo")(echo)))[:2] == expected
    assert (scopes, caplog.records) == (["echo"] * 3, [])


def test_it_keeps_no_item_alive(monkeypatch):
    reports = types.SimpleNamespace(open_scope=lambda *_: None, close_scope=lambda _: None)
    monkeypatch.setattr(api, "_agent", types.SimpleNamespace(reports=reports))

    @api.scope("batches")
    async def batches():
        yield {"a batch"}

    async def first_batch_once_dropped():
        generator = batches()
        return weakref.ref(await anext(generator))()

    assert asyncio.run(first_batch_once_dropped()) is None
