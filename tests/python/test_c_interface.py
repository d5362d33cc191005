"""<pumice/c.h>, as another language binds to it."""

import ctypes
import json
from ctypes import addressof, byref, c_float, c_int32, c_int64, c_size_t, c_void_p

import numpy as np
import pytest
import torch
from c_library import CONSTANTS, FUNCTIONS, HANDLES, c
from test_llm_folders import STORED
from torch import nn

import pumice
from pumice.llm import LanguageModel


def ok(status):
    assert status == c.OK, c.last_error()


def refused(status, expected, part):
    assert c.status_name(status) == c.status_name(expected), c.last_error()
    assert part in c.last_error().decode()


def got(kind, function, *arguments):
    """What a function leaves in its last parameter."""
    result = kind()
    ok(function(*arguments, byref(result)))
    return result


def made(function, *arguments):
    return got(c_void_p, function, *arguments).value


def many(kind, *items):
    return (kind * len(items))(*items)


def type_of(array):
    return byref(c.tensor_type(getattr(c, array.dtype.name.upper()), array.ndim, array.shape))


def upload(device, array):
    return made(c.tensor_create, device, type_of(array), array.ctypes.data, array.nbytes)


def read(tensor, dtype="float32"):
    found = got(c.tensor_type, c.tensor_get_type, tensor)
    array = np.empty(found.sizes[: found.rank], dtype)
    ok(c.tensor_read(tensor, getattr(c, dtype.upper()), array.ctypes.data, array.nbytes))
    return array


def tensor_argument(tensor):
    return c.argument(c.ARGUMENT_TENSOR, tensor=tensor)


def call(name, *arguments, placement=None):
    results, count = many(c_void_p, 0, 0), c_size_t()
    given = many(c.argument, *arguments)
    ok(c.call(name, given, len(given), placement and byref(placement), results, 2, byref(count)))
    return results[: count.value]


@pytest.fixture
def device():
    return made(c.device_open, None)


@pytest.fixture
def x():
    return torch.randn(3, 4).numpy()


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    model, path = nn.Linear(4, 2).requires_grad_(False), tmp_path_factory.mktemp("c") / "сеть.pt2"
    pumice.export(model, (torch.ones(3, 4),), path)
    return path, lambda x: model(torch.from_numpy(x)).numpy()


@pytest.fixture
def model():
    return made(c.language_model_load, bytes(STORED / "int4"), None, 0, 0)


def test_devices(device):
    assert c.version().decode() == pumice.__version__
    count = got(c_size_t, c.devices, None, 0).value
    infos = (c.device_info * count)()
    ok(c.devices(infos, count, None))
    assert [info.name.decode() for info in infos] == [one.name for one in pumice.devices()]
    info = got(c.device_info, c.device_get_info, device)
    assert info.features.decode() == " ".join(pumice.devices()[info.index].features)
    refused(c.device_open(b"no such GPU", byref(c_void_p())), c.ERROR, "no such GPU")

    ok(c.device_trim(device))
    before = got(c.memory_stats, c.device_memory, device)
    tensor = upload(device, np.ones(1 << 16, "float32"))
    assert got(c.memory_stats, c.device_memory, device).used >= before.used + (1 << 18)
    ok(c.release(tensor))
    ok(c.device_trim(device))
    assert got(c.memory_stats, c.device_memory, device).allocations <= before.allocations


def test_each_dtype_has_the_number_of_its_name(device):
    for name, number in CONSTANTS.items():
        dtype = getattr(torch, name.removeprefix("PUMICE_").lower(), None)
        if isinstance(dtype, torch.dtype):
            tensor = made(c.tensor_empty, device, byref(c.tensor_type(number, 0)), None)
            other = c.INT8 if number == c.BOOL else c.BOOL
            message = f"the tensor is {str(dtype).removeprefix('torch.')},"
            refused(c.tensor_read(tensor, other, None, 0), c.WRONG_DTYPE, message)


def test_tensors_and_views(device, x):
    layout = c.layout(c.TEXTURE_2D, c.PACK_HEIGHT)
    tensor = made(c.tensor_empty, device, type_of(x), byref(layout))
    assert bytes(got(c.layout, c.tensor_get_layout, tensor)) == bytes(layout)
    ok(c.tensor_write(tensor, c.FLOAT32, x.ctypes.data, x.nbytes))
    box = made(c.tensor_region, tensor, many(c_int64, 1, 2), many(c_int64, 2, 2), 2)
    ok(c.tensor_copy(box, upload(device, np.array([5, 6], "int32"))))
    x[1:, 2:] = 5, 6
    assert (read(made(c.tensor_permuted, tensor, many(c_int32, 1, 0), 2)) == x.T).all()
    flat = made(c.tensor_view, tensor, many(c_int64, -1), 1)
    assert (read(made(c.tensor_slice, flat, 0, 1, -1, 3)) == x.ravel()[1:-1:3]).all()
    assert (read(made(c.tensor_select, tensor, -1, 2)) == x[:, 2]).all()


def test_frames(device, x):
    address, tensor = c_void_p(), upload(device, x * 0)
    staging = made(c.staging_create, device, type_of(x), byref(address))
    mapped = np.ctypeslib.as_array((c_float * 12).from_address(address.value)).reshape(3, 4)
    mapped[:] = x
    ok(c.fence_wait(made(c.tensor_upload, tensor, staging)))
    readback = made(c.tensor_read_async, tensor)
    ok(c.call(b"neg_", byref(tensor_argument(tensor)), 1, None, None, 0, None))
    fence = made(c.tensor_download, tensor, staging)
    assert got(c_int32, c.fence_wait_for, fence, 60 * 10**9)
    assert (mapped == -x).all()
    assert got(c_int32, c.tensor_ready, tensor)
    assert got(c_int32, c.readback_ready, readback)
    ok(c.readback_get(readback, c.FLOAT32, address, 48))
    assert (mapped == x).all()
    refused(c.readback_get(readback, c.FLOAT32, address, 47), c.SHORT_BUFFER, "needs 48")
    integers = upload(device, x.astype("int32"))
    refused(c.tensor_upload(integers, staging, byref(c_void_p())), c.WRONG_DTYPE, "int32")


def test_eager_calls(device, x):
    given = tensor_argument(upload(device, x))
    one = c.argument(c.ARGUMENT_INTEGER, integer=1)
    smallest = c.argument(c.ARGUMENT_BOOL, b"largest", integer=0)
    values, places = call(b"topk", given, one, smallest)
    assert (read(values)[:, 0] == x.min(1)).all()
    assert (read(places, "int64")[:, 0] == x.argmin(1)).all()

    pair = many(c.argument, given, given)
    (joined,) = call(b"cat", c.argument(c.ARGUMENT_LIST, list=addressof(pair), count=2), one)
    assert (read(joined) == np.concatenate([x, x], 1)).all()
    half, floor = (
        c.argument(c.ARGUMENT_REAL, real=0.5),
        c.argument(c.ARGUMENT_TEXT, b"rounding_mode", text=b"floor"),
    )
    assert (read(*call(b"div", given, half, floor)) == x // 0.5).all()
    turn = c.argument(c.ARGUMENT_COMPLEX, real=1, imaginary=2)
    assert (read(*call(b"mul", given, turn), "complex64") == x * (1 + 2j)).all()
    sizes = many(c_int64, 2, 1)
    shape = c.argument(c.ARGUMENT_INTEGERS, integers=addressof(sizes), count=2)
    int32 = c.argument(c.ARGUMENT_DTYPE, b"dtype", integer=c.INT32)
    assert read(*call(b"ones", shape, int32, placement=c.placement(device)), "int32").tolist() == [
        [1],
        [1],
    ]

    scale, zero = c_float(0.25), c_int32(3)
    quantization = c.quantization(c.INT8, 0, 1, addressof(scale), addressof(zero))
    (q,) = call(
        b"clamp",
        given,
        c.argument(),
        half,
        placement=c.placement(quantization=addressof(quantization)),
    )
    integers = made(c.tensor_with_quantization, q, None)
    assert (read(integers, "int8") == np.round(x.clip(max=0.5) * 4) + 3).all()


def test_programs(device, x, linear):
    path, expected = linear
    contents = ctypes.create_string_buffer(path.read_bytes(), path.stat().st_size)
    options = many(c.option, c.option(b"storage", b"buffer"))
    loaded = [
        made(c.program_load, bytes(path), None, 0),
        made(c.program_load_memory, contents, len(contents), options, 1),
    ]
    ctypes.memset(contents, 0, len(contents))
    for program in loaded:
        port, output = c.port(), c_void_p()
        ok(c.program_outputs(program, byref(port), 1, None))
        assert (port.shape, port.type.sizes[: port.type.rank]) == (b"[3, 2]", [3, 2])
        ok(c.program_run(program, many(c_void_p, upload(device, x)), 1, byref(output), 1))
        np.testing.assert_allclose(read(output), expected(x), atol=1e-6)
        ok(c.program_run_into(program, many(c_void_p, upload(device, -x)), 1, byref(output), 1))
        np.testing.assert_allclose(read(output), expected(-x), atol=1e-6)
    text = ctypes.create_string_buffer(got(c_size_t, c.program_describe, program, None, 0).value)
    refused(c.program_describe(program, text, len(text) - 1, None), c.SHORT_BUFFER, "text")
    ok(c.program_describe(program, text, len(text), None))
    assert b"float32 [3, 4]" in text.value


def tokens_of(stream):
    return list(iter(lambda: got(c_int64, c.token_stream_next, stream).value, c.NO_TOKEN))


def test_language_models(model, tmp_path):
    stored, prompt = json.loads((STORED / "tokens.json").read_text())["int4"], many(c_int64, 7)
    ok(c.language_model_save(model, bytes(tmp_path)))
    twin = LanguageModel.load(tmp_path)
    assert tokens_of(made(c.language_model_generate, model, prompt, 1, 12, None)) == stored

    logits = np.empty(
        got(c.language_model_info, c.language_model_get_info, model).vocabulary_size, "float32"
    )
    ok(c.language_model_logits(model, prompt, 1, logits.ctypes.data, logits.size))
    assert (logits == twin.logits([7])).all()
    refused(
        c.language_model_logits(model, prompt, 1, logits.ctypes.data, 5), c.SHORT_BUFFER, "logits"
    )

    generation = got(c.generation, c.generation_defaults)
    generation.temperature, generation.has_seed, generation.seed, generation.logprobs = 2, 1, 5, 2
    stream = made(c.language_model_generate, model, prompt, 1, 6, byref(generation))
    ok(c.language_model_step(model, many(c_void_p, stream), 1))
    first, top = got(c_int64, c.token_stream_next, stream).value, (c.logprob * 2)()
    ok(c.token_stream_logprobs(stream, byref(c_float()), top, 2, None))
    assert [one.token for one in top] == np.argsort(-logits)[:2].tolist()
    assert [first, *tokens_of(stream)] == list(twin.generate([7], 6, temperature=2.0, seed=5))

    @ctypes.CFUNCTYPE(c_int32, c_void_p, c_int64, ctypes.POINTER(ctypes.c_uint32), c_size_t)
    def count_up(_, previous, mask, words):
        ctypes.memset(mask, 0, 4 * words)
        mask[0] = 1 << (10 if previous == c.NO_TOKEN else previous + 1)
        return 9 if previous == 13 else 0

    generation.allowed = ctypes.cast(count_up, c_void_p)
    assert tokens_of(made(c.language_model_generate, model, prompt, 1, 3, byref(generation))) == [
        10,
        11,
        12,
    ]
    stream = made(c.language_model_generate, model, prompt, 1, 9, byref(generation))
    with pytest.raises(AssertionError, match="returned 9"):
        tokens_of(stream)


def test_every_function_refuses_null_and_stale_handles_and_null_pointers(device, x, linear, model):
    tensor = upload(device, x)
    makers = {
        "device": lambda: made(c.device_open, None),
        "tensor": lambda: upload(device, x),
        "fence": lambda: made(c.fence_create, device),
        "readback": lambda: made(c.tensor_read_async, tensor),
        "staging": lambda: made(c.staging_create, device, type_of(x), byref(c_void_p())),
        "program": lambda: made(c.program_load, bytes(linear[0]), None, 0),
        "language_model": lambda: made(c.language_model_load, bytes(STORED / "int4"), None, 0, 0),
        "token_stream": lambda: made(
            c.language_model_generate, model, many(c_int64, 7), 1, 1, None
        ),
    }
    live, stale = (
        {kind: makers[kind.removeprefix("pumice_")]() for kind in HANDLES} for _ in range(2)
    )
    for handle in stale.values():
        ok(c.release(handle))
        refused(c.release(handle), c.INVALID_HANDLE, "released already")
    ok(c.release(None))
    others = dict(zip(HANDLES, [*list(live.values())[1:], device], strict=True))
    room = ctypes.create_string_buffer(1 << 16)

    def status_of(name, handles, pointer, number):
        ctypes.memset(room, 0, len(room))
        arguments = [
            handles.get(kind) if kind in HANDLES else pointer if "*" in kind else number
            for kind in FUNCTIONS[name]
        ]
        return getattr(c, name)(*arguments)

    for name, kinds in FUNCTIONS.items():
        if name in ("last_error", "status_name", "version", "release"):
            continue
        if set(kinds) & set(HANDLES):
            for handles in ({}, stale, others, dict.fromkeys(HANDLES, addressof(room))):
                assert status_of(name, handles, room, 0) == c.INVALID_HANDLE, name
        if any("*" in kind for kind in kinds):
            for number in (1, -1):
                assert status_of(name, live, None, number) != c.OK, name


def test_short_buffers_wrong_dtypes_and_wild_counts(device, x, linear):
    tensor, out = upload(device, x), c_void_p(1)
    before, data = x.copy(), x.ctypes.data
    refused(c.tensor_create(device, type_of(x), data, 47, byref(out)), c.SHORT_BUFFER, "needs 48")
    assert out.value is None
    refused(c.tensor_write(tensor, c.FLOAT32, data, 52), c.INVALID_ARGUMENT, "takes 48")
    refused(c.tensor_write(tensor, c.INT32, data, 48), c.WRONG_DTYPE, "float32, not int32")
    refused(c.tensor_read(upload(device, -x), c.FLOAT32, data, 44), c.SHORT_BUFFER, "needs 48")
    refused(c.tensor_read(tensor, 256 + c.FLOAT32, data, 48), c.INVALID_ARGUMENT, "no pumice_dtype")
    assert (x == before).all()
    for rank, sizes, status in [
        (9, (), c.INVALID_ARGUMENT),
        (1, (-1,), c.ERROR),
        (2, (1 << 62, 4), c.ERROR),
    ]:
        refused(
            c.tensor_empty(device, byref(c.tensor_type(c.FLOAT32, rank, sizes)), None, byref(out)),
            status,
            "",
        )

    program, inputs = made(c.program_load, bytes(linear[0]), None, 0), many(c_void_p, tensor)
    refused(c.program_run(program, inputs, 1, byref(out), 0), c.SHORT_BUFFER, "outputs")
    refused(c.program_run(program, inputs, -1, byref(out), 1), c.INVALID_ARGUMENT, "1 inputs")
    inputs[0] = upload(device, x.astype("int32"))
    refused(c.program_run(program, inputs, 1, byref(out), 1), c.WRONG_DTYPE, "is int32")
    refused(c.program_load_memory(data, 48, None, 0, byref(out)), c.ERROR, "in memory")
    refused(c.program_load("я".encode() * 3000, None, 0, byref(out)), c.ERROR, "яя")

    ring = c.argument(c.ARGUMENT_LIST, count=1)
    ring.list = addressof(ring)
    for name, argument, status, part in [
        (b"cat", ring, c.INVALID_ARGUMENT, "nested"),
        (b"neg", c.argument(99), c.INVALID_ARGUMENT, "no kind"),
        (b"neg", tensor_argument(device), c.INVALID_HANDLE, "a pumice_device is given"),
        (b"no_such", tensor_argument(tensor), c.UNSUPPORTED, "no_such"),
        (b"sort", tensor_argument(tensor), c.SHORT_BUFFER, "needs 2"),
    ]:
        refused(c.call(name, byref(argument), 1, None, byref(out), 1, None), status, part)
