"""<pumice/c.h> through ctypes. The header itself tells the types, so none can be out of date."""

import ctypes
import re
import types

from test_cli import PACKAGE

_HEADER = re.sub(r"/\*.*?\*/", "", (PACKAGE / "include/pumice/c.h").read_text(), flags=re.DOTALL)
_TYPES = {
    "char": ctypes.c_char,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "size_t": ctypes.c_size_t,
    "int32_t": ctypes.c_int32,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "pumice_status": ctypes.c_int32,
    "pumice_dtype": ctypes.c_int32,
}
HANDLES = re.findall(r"_handle\* (\w+);", _HEADER)
CONSTANTS = {name: int(value) for name, value in re.findall(r"(PUMICE_\w+) = (-?\d+)", _HEADER)}


def _type_of(text):
    text = text.replace("const ", "").strip()
    if text == "char*":
        return ctypes.c_char_p
    return ctypes.c_void_p if "*" in text or text in HANDLES else _TYPES[text]


def _fields(body):
    for member in re.sub(r"\w+ \(\*(\w+)\)\(.*?\)", r"void* \1", body).split(";")[:-1]:
        kind, names = re.fullmatch(r"\s*([^,]*) (\S+(?:, \S+)*)", member).groups()
        for name, length in re.findall(r"(\w+)(?:\[(\w+)\])?", names):
            one = _type_of(kind)
            yield name, one * int(CONSTANTS.get(length, length)) if length else one


for _name, _body in re.findall(r"typedef struct (\w+) \{(.*?)\}", _HEADER, flags=re.DOTALL):
    _TYPES[_name] = type(_name, (ctypes.Structure,), {"_fields_": list(_fields(_body))})

FUNCTIONS = {}
"""The types of each function's parameters, as text."""
_library = ctypes.CDLL(str(next(PACKAGE.glob("lib/libpumice.so.*"))))
c = types.SimpleNamespace(**{name.removeprefix("PUMICE_"): v for name, v in CONSTANTS.items()})
"""The functions, structs and constants, without their prefix."""
vars(c).update({name.removeprefix("pumice_"): kind for name, kind in _TYPES.items()})
for _result, _name, _list in re.findall(r"PUMICE_API (.+?)\s+pumice_(\w+)\(([^)]*)\)", _HEADER):
    FUNCTIONS[_name] = [" ".join(one.split()[:-1]) for one in _list.split(",") if one != "void"]
    _function = vars(c)[_name] = getattr(_library, f"pumice_{_name}")
    _function.restype, _function.argtypes = _type_of(_result), list(map(_type_of, FUNCTIONS[_name]))
