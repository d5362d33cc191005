"""Random models, as Python source that a failing test can print.

All data are small whole numbers, which every dtype holds exactly, so fusion may not change a bit of
most results. What follows from a rounding operator is marked inexact and kept from comparisons and
conversions, which would turn a last bit into a large difference.
"""

import random
import re

import torch
import torch.nn.functional as F

CALLS = 3
LARGEST = 256
SIZES = [1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 8, 12, 16, 20, 33, 72]
DTYPES = 6 * ["float32"] + ["float16", "bfloat16"]
DTYPES += ["int64", "int64", "int32", "int16", "int8", "uint8", "bool"]


class Model(torch.nn.Module):
    def __init__(self, lines, results, weights):
        super().__init__()
        self.source = "\n".join([*lines, f"results = [{', '.join(results)}]"])
        self.names = list(weights)
        for name, weight in weights.items():
            self.register_buffer(name, weight.clone())

    def forward(self, inputs):
        scope = {"torch": torch, "F": F} | inputs | {n: getattr(self, n) for n in self.names}
        exec(self.source, scope)
        return scope["results"]


def words(source):
    return set(re.findall(r"\w+", source))


def copied(inputs):
    return {name: tensor.clone() for name, tensor in inputs.items()}


def shares_memory(a, b):
    return a.untyped_storage()._cdata == b.untyped_storage()._cdata


def overlaps_itself(x):
    cells = torch.arange(x.untyped_storage().nbytes()).as_strided(x.shape, x.stride())
    return cells.unique().numel() < x.numel()


class RandomGraph:
    """Grows a statement at a time, and keeps a statement if PyTorch can run it in every call."""

    def __init__(self, seed, dynamic, large):
        # Kernels load and store vectors only where there is work enough.
        self.elements = range(8192, 100_000) if large else range(6000)
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.calls = [{} for _ in range(CALLS)]
        self.weights = {}
        self.lines = []
        self.inexact = set()
        self.values = {}  # by name, what it holds at the end of each call
        self.leaf(self.first_shapes(dynamic), weight=False)
        wanted = self.random.randint(5, 16)
        for _ in range(10 * wanted):
            if len(self.lines) < wanted:
                self.try_statement()
        names = list(self.values)
        self.results = [names[-1], *self.random.choices(names, k=self.random.randint(1, 3))]
        read = set().union(*(words(line.partition("=")[2]) for line in self.lines))
        self.results += [name for name in names[:-1] if name[0] == "t" and name not in read][-3:]

    def first_shapes(self, dynamic):
        while True:
            shape = [self.pick(SIZES) for _ in range(self.pick([1, 2, 2, 3, 3, 4, 4]))]
            shapes = [list(shape) for _ in range(CALLS)]
            for axis in {self.random.randrange(len(shape)) for _ in range(2 * dynamic)}:
                for one, size in zip(shapes, self.random.sample(range(5, 20), CALLS), strict=True):
                    one[axis] = size
            counts = [torch.Size(one).numel() for one in shapes]
            if self.elements.start <= min(counts) and max(counts) <= self.elements.stop // 3:
                return shapes

    def model(self):
        return Model(self.lines, self.results, self.weights)

    def dynamic_shapes(self):
        def axes(name):
            sizes = zip(*(call[name].shape for call in self.calls), strict=True)
            return {i: torch.export.Dim.AUTO for i, s in enumerate(sizes) if len(set(s)) > 1}

        return ({name: axes(name) for name in self.calls[0]},)

    def __str__(self):
        leaves = [
            f"# {name}: {values[0].dtype} {[list(v.shape) for v in values]}"
            for name, values in self.values.items()
            if name[0] in "xw"
        ]
        return "\n".join([*leaves, self.model().source])

    def pick(self, options):
        return self.random.choice(options)

    def leaf(self, shapes, dtype=None, weight=None):
        """A new input or buffer with these shapes in the calls."""
        dtype = dtype or getattr(torch, self.pick(DTYPES))
        low = -2 if dtype.is_signed else 0
        values = [torch.randint(low, 3, s, generator=self.generator).to(dtype) for s in shapes]
        weight = self.random.random() < 0.5 if weight is None else weight
        weight &= all(shape == shapes[0] for shape in shapes)
        name = f"{'w' if weight else 'x'}{len(self.values)}"
        self.values[name] = values
        if weight:
            self.weights[name] = values[0]
        else:
            for call, value in zip(self.calls, values, strict=True):
                call[name] = value
        return name

    def shapes(self, name):
        return [list(value.shape) for value in self.values[name]]

    def tensor(self, name):
        return self.values[name][0]

    def recent(self):
        names = list(self.values)
        return self.pick(names[-2:] if self.random.random() < 0.6 else names)

    def partner(self, a):
        """A tensor that broadcasts to `a`."""

        def fits(own, other):
            pairs = zip(own[::-1], other[::-1], strict=False)
            return len(own) <= len(other) and all(n in (1, m) for n, m in pairs)

        known = [n for n in self.values if all(map(fits, self.shapes(n), self.shapes(a)))]
        if self.random.random() < 0.7:
            return self.pick(known)
        kept = [self.random.random() < 0.7 for _ in self.shapes(a)[0]]
        start = self.pick([0, 0, 1, len(kept)])
        return self.leaf(
            [[n if k else 1 for n, k in zip(s, kept, strict=True)][start:] for s in self.shapes(a)]
        )

    def axis(self, a):
        return self.random.randrange(max(self.tensor(a).dim(), 1))

    def view(self, a):
        rank, d, e = self.tensor(a).dim(), self.axis(a), self.axis(a)
        before = ":, " * d
        start, end, step = self.pick(["", 1, 2, -3]), self.pick(["", "", -1, 4]), self.pick("1123")
        return self.pick(
            [
                f"{a}.permute({self.random.sample(range(rank), rank)})",
                f"{a}.transpose({d}, {e})",
                f"{a}[{before}{start}:{end}:{step}]",
                f"{a}[{before}{start}:{end}]",
                f"{a}.select({d}, {self.pick([0, 1, -1])})",
                f"{a}.flatten({d}, {e})",
                f"{a}.reshape(-1, {self.pick([2, 3, 4, 8])})",
                f"{a}.reshape({a}.shape[::-1])",
                f"{a}.unflatten({d}, {self.pick([(2, -1), (-1, 2), (3, -1), (-1, 4)])})",
                f"{a}.unsqueeze({d}).expand("
                f"{[-1] * d + [self.pick([1, 3, 4])] + [-1] * (rank - d)})",
                f"{a}.diagonal({self.pick([0, 1, -1])}, {d}, {e})",
                f"{a}.unfold({d}, {self.pick([2, 3])}, {self.pick([1, 2, 3])})",
                f"{a}.chunk(2, {d})[{self.pick([0, 1])}]",
                f"{a}.contiguous()",
            ]
        )

    def copy(self, a):
        d, b = self.axis(a), self.partner(a)
        padding = [self.pick([0, 1, 2, -1]) for _ in range(self.pick([2, 4]))]
        return self.pick(
            [
                f"{a}.clone()",
                f"{a}.flip({d})",
                f"{a}.roll({self.pick([1, -2, 4])}, {d})",
                f"{a}.repeat({[self.pick([1, 1, 2, 3]) for _ in self.shapes(a)[0]]})",
                f"{a}.repeat_interleave({self.pick([2, 3])}, {d})",
                f"{a}.tril({self.pick([0, 1, -1])})",
                f"torch.cat([{a}, {b}], {d})",
                f"torch.stack([{a}, {b}.expand_as({a}), {a}], {d})",
                f"F.pad({a}, {padding}, value={self.pick([0, 1])})",
                f"F.pad({a}, {padding}, '{self.pick(['reflect', 'replicate', 'circular'])}')",
            ]
        )

    def arithmetic(self, a):
        b = self.partner(a)
        a, b = self.random.sample([a, b], 2)
        forms = ["{} + {}", "{} - {}", "{} * {}", "torch.maximum({}, {})", "{} * 2 + 1", "{}.abs()"]
        return self.pick([*forms, "{}.relu()", "-{}"]).format(a, b)

    def discontinuous(self, a):
        b, d = self.partner(a), self.axis(a)
        dtype = self.pick(DTYPES)
        # Floats beyond the range of an integer type have no defined conversion.
        whole = f"{a}.long()" if dtype.endswith("int8") else a
        index = f"{b}.expand_as({a}).long().abs().clamp(max={a}.size({d}) - 1)"
        return self.pick(
            [
                f"{whole}.to(torch.{dtype})",
                f"{a}.float()",
                f"{a} < {b}",
                f"torch.where({b} > 0, {a}, {self.partner(a)})",
                f"{a}.gather({d}, {index})",
                f"{a}.index_select({d}, {index}.flatten()[:5])",
                f"{a}.scatter_add({d}, {index}, {a})",
                f"{a}.masked_scatter({b}.expand_as({a}) > 0, {a})",
            ]
        )

    def reduction(self, a):
        axes = sorted({self.axis(a) for _ in range(self.pick([1, 1, 2, 4]))})
        keep = self.random.random() < 0.6
        return self.pick(
            [
                *(f"{a}.{name}({axes}, keepdim={keep})" for name in ("sum", "sum", "amax", "amin")),
                f"{a} - {a}.amax({axes}, keepdim=True)",
                f"{a}.cumsum({axes[0]})",
                f"F.max_pool2d({a}, {self.pick([2, 3])}, {self.pick([1, 2])}, 1)",
            ]
        )

    def product(self, a):
        shapes, dtype, width = self.shapes(a), self.tensor(a).dtype, self.pick(SIZES)
        form = self.pick(
            ["linear", "gram", "convolution"] if len(shapes[0]) > 2 else ["linear", "gram"]
        )
        if form == "gram":
            return self.pick([f"{a} @ {a}.mT", f"{a}.mT @ {a}"])
        if form == "linear":
            weight = self.leaf([[width, *s[-1:]] for s in shapes], dtype)
            return f"F.linear({a}, {weight}, {self.leaf([[width]] * CALLS, dtype)})"
        groups, kernel = self.pick([1, 1, shapes[0][-3] or 1]), self.pick([1, 3])
        weight = self.leaf([[groups * 4, s[-3] // groups, kernel, kernel] for s in shapes], dtype)
        return f"F.conv2d({a}, {weight}, None, {self.pick([1, 2])}, {kernel // 2}, 1, {groups})"

    def rounding(self, a):
        d = self.axis(a)
        forms = [f"softmax({d})", f"log_softmax({d})", f"mean({d}, keepdim=True)", "tanh()"]
        norm = f"F.layer_norm({a}.float(), {a}.shape[{d}:], eps=1.0)"
        return self.pick([norm, *(f"{a}.float().{form}" for form in forms)])

    def write(self, a):
        b = self.partner(a)
        if shares_memory(self.tensor(a), self.tensor(b)):
            b += ".clone()"
        forms = [f"add_({b})", f"add_({b})", f"mul_({b})", "fill_(1)", "neg_()"]
        if self.tensor(a).is_floating_point():
            forms.append(f"copy_({b})")
        return f"{a}.{self.pick(forms)}"

    def try_statement(self):
        before = dict(self.values), dict(self.weights), [dict(call) for call in self.calls]
        kinds = {self.view: 6, self.copy: 3, self.arithmetic: 4, self.discontinuous: 3}
        kinds |= {self.reduction: 3, self.product: 2, self.rounding: 1, self.write: 3}
        [kind] = self.random.choices(list(kinds), list(kinds.values()))
        a = self.recent()
        if not self.accept(kind, a, kind(a)):
            self.values, self.weights, self.calls = before

    def accept(self, kind, a, expression):
        name = f"t{len(self.values)}"
        used = words(expression)
        inexact = kind == self.rounding or bool(used & self.inexact)
        if inexact and kind == self.discontinuous:
            return False
        if kind == self.write and any(map(overlaps_itself, self.values[a])):
            return False
        lines, names = [*self.lines, f"{name} = {expression}"], [*self.values, name]
        model = Model(lines, names, self.weights)
        runs = []
        for call in self.calls:
            try:
                runs.append(model(copied(call)))
            except (RuntimeError, IndexError, ValueError, TypeError):
                return False
            if not all(map(self.is_tame, runs[-1])):
                return False
        values = dict(zip(names, zip(*runs, strict=True), strict=True))
        result = values[name][0]
        if result.numel() == 0 and self.random.random() < 0.8:
            return False
        if inexact:
            aliases = {n for n in names if any(map(shares_memory, values[n], values[name]))}
            if result.dtype != torch.float32 or aliases & set(self.weights):
                return False
            self.inexact |= aliases
        self.lines, self.values = lines, values
        return True

    def is_tame(self, x):
        small = x.numel() <= self.elements.stop and x.dim() <= 6
        return small and bool((x.double().abs() <= LARGEST).all())
