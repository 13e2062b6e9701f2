"""Ways to damage a valid file a little, so that most of it still parses and the deeper checks are reached."""

import copy
import re

INTEGERS = [-(2**63), -(2**31), -7, -2, -1, 0, 1, 2, 3, 7, 33, 255, 65537, 2**31 - 1, 2**31, 2**40, 2**63 - 1]
FLOATS = [float("nan"), float("inf"), -float("inf"), -1.5, 0.0, 1e-45, 1e38]
WORDS = ["", " ", "x", "é名", "a/b", "..", "\0", '"', "a" * 300]
_TOKEN = re.compile(r"-?\d+|\w+|\s+|.", re.DOTALL)


def mutated_bytes(data, rng):
    """Return the data cut short, or with a short run of bytes changed. `rng` is a `random.Random`."""
    at = rng.randrange(len(data))
    size = rng.choice([1, 1, 2, 4, 8, 64])
    replacement = rng.choice(
        [
            lambda: bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 : at + size],
            lambda: rng.randbytes(size),
            lambda: rng.choice([b"\0", b"\xff"]) * size,
            lambda: data[at : at + size] * 2,
            lambda: b"",
        ]
    )()
    return data[:at] if rng.random() < 0.1 else data[:at] + replacement + data[at + size :]


def mutated_text(text, rng):
    """Return the text with a token replaced, or with a token or a line dropped, doubled or moved."""
    parts = text.splitlines(keepends=True) if rng.random() < 0.15 else _TOKEN.findall(text)
    at = rng.choice([at for at, part in enumerate(parts) if not part.isspace()])
    if rng.random() < 0.25:
        part = parts.pop(at)
        for _ in range(rng.choice([0, 1, 2])):
            parts.insert(rng.choice([at, rng.randrange(len(parts) + 1)]), part)
    elif re.fullmatch(r"-?\d+", parts[at]):
        parts[at] = str(mutated_value(int(parts[at]), rng))
    else:
        parts[at] = rng.choice([part for part in parts if part[0].isalpha() == parts[at][0].isalpha()])
    return "".join(parts)


def mutated_value(value, rng, words=()):
    """Return another value of the same type. `words` are strings that mean something in the file."""
    match value:
        case bool():
            return not value
        case int():
            return rng.choice([value - 1, value + 1, value * 2, -value, *rng.sample(INTEGERS, 4)])
        case float():
            return rng.choice(FLOATS)
        case bytes():
            return mutated_bytes(value, rng) if value else b"x"
    return rng.choice(list(words) if words and rng.random() < 0.8 else WORDS)


def mutated_tree(tree, rng):
    """Return a copy of nested dicts and lists in which one place has no value, or another of any type."""
    tree = copy.deepcopy(tree)
    places = []
    pending = [tree]
    while pending:
        holder = pending.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], dict | list):
                pending.append(holder[key])
    values = [holder[key] for holder, key in places]
    holder, key = rng.choice(places)
    chance = rng.random()
    if chance < 0.2:
        del holder[key]
    elif chance < 0.45 or not isinstance(holder[key], int | float | str):
        holder[key] = copy.deepcopy(rng.choice([None, [], {}, *rng.choices(values, k=4)]))
    else:
        holder[key] = mutated_value(holder[key], rng, [value for value in values if isinstance(value, str)])
    return tree


def mutated_message(message, rng):
    """Return a copy of a protobuf message with a field cleared or changed, or an item dropped or doubled."""
    message = copy.deepcopy(message)
    places = []
    words = []
    pending = [message]
    while pending:
        holder = pending.pop()
        for field, value in holder.ListFields():
            places.append((holder, field))
            items = [value[key] for key in sorted(value)] if hasattr(value, "keys") else value
            for item in items if field.is_repeated else [value]:
                if hasattr(item, "ListFields"):
                    pending.append(item)
                elif isinstance(item, str):
                    words.append(item)
    holder, field = rng.choice(places)
    value = getattr(holder, field.name)
    try:
        if hasattr(value, "keys"):
            del value[rng.choice(sorted(value))]
        elif rng.random() < 0.1 or hasattr(value, "ListFields"):
            holder.ClearField(field.name)
        elif not field.is_repeated:
            setattr(holder, field.name, mutated_value(value, rng, words))
        elif (chance := rng.random()) < 0.15:
            value.append(rng.choice(value))
        elif chance < 0.3 or field.message_type:
            del value[rng.randrange(len(value))]
        else:
            at = rng.randrange(len(value))
            value[at] = mutated_value(value[at], rng, words)
    except ValueError:  # The field cannot hold it.
        holder.ClearField(field.name)
    return message
