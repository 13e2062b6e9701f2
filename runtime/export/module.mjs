// A model exported by ngraph. It runs in Node and in browsers, on one thread.

const MODEL = $model;

function erf(x) {
  if (!(Math.abs(x) < 6)) return Math.sign(x);
  let sum = 0;
  for (let term = x, n = 3; sum + term !== sum; term *= (2 * x * x) / n, n += 2) sum += term;
  return (2 / Math.sqrt(Math.PI)) * Math.exp(-x * x) * sum;
}

// What the code takes of C's mathematics, in both precisions.
const { sin, cos, atan, exp, log, tanh } = Math;
const pow = (x, y) => (x === 1 || (x === -1 && Math.abs(y) === Infinity) ? 1 : x ** y);
const LIBM = Object.entries({ sin, cos, atan, exp, log, tanh, pow, erf, fmod: (x, y) => x % y });
const env = Object.fromEntries(LIBM.flatMap(([name, f]) => [[name, f], [name + "f", f]]));

async function bytesOf(source) {
  if (source instanceof ArrayBuffer) return new Uint8Array(source);
  if (ArrayBuffer.isView(source)) return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  if (globalThis.process?.versions?.node && !/^https?:/.test(source)) {
    const { readFile } = await import(/* webpackIgnore: true */ "node:fs/promises");
    return readFile(source);
  }
  const response = await fetch(source);
  if (!response.ok) throw new Error("cannot fetch " + source + ": " + response.status);
  return new Uint8Array(await response.arrayBuffer());
}

const sizeOf = (shape) => shape.reduce((size, length) => size * length, 1);

function refuse(input, problem) {
  throw new TypeError("input '" + input.name + "' " + problem + "; the model takes " + input.text);
}

function checked(input, given) {
  if (given == null) refuse(input, "is missing");
  const { data, shape } = given.shape ? given : { data: given, shape: input.shape };
  if (!(data instanceof globalThis[input.array])) refuse(input, "must be a " + input.array);
  if (!shape.every(Number.isInteger)) refuse(input, "needs a shape, as in { data, shape }");
  if (shape.length !== input.shape.length || data.length !== sizeOf(shape))
    refuse(input, "has " + data.length + " elements and the shape [" + shape + "]");
  return { data, shape };
}

export async function load(sources = {}) {
  const [code, weights] = await Promise.all([
    bytesOf(sources.wasm ?? new URL("$name.wasm", import.meta.url)),
    bytesOf(sources.weights ?? new URL("$name.weights", import.meta.url)),
  ]);
  const wasm = (await WebAssembly.instantiate(code, { env })).instance.exports;
  // Growing the memory detaches every view of it, so none is kept.
  const view = (kind, address, count) => new kind(wasm.memory.buffer, address >>> 0, count);
  const check = (code) => {
    if (!code) return;
    const text = view(Uint8Array, wasm.${name}_error(code));
    throw Object.assign(new Error(new TextDecoder().decode(text.slice(0, text.indexOf(0)))), { code });
  };
  const got = (address) => address || check(MODEL.errors.NO_MEMORY);

  const context = got(wasm.ngraph_make(1n));
  if (weights.length !== MODEL.weightBytes) check(MODEL.errors.WRONG_WEIGHTS);
  view(Uint8Array, wasm.ngraph_weights(context), weights.length).set(weights);
  if (!(wasm.ngraph_has_weights(context) & 1)) check(MODEL.errors.WRONG_WEIGHTS);

  function run(inputs = {}) {
    const tensors = MODEL.inputs.map((input) => checked(input, inputs[input.name])), blocks = [];
    const names = MODEL.inputs.flatMap((input) => input.shape), values = tensors.flatMap((x) => [...x.shape]);
    const lengths = MODEL.lengths.map((name) => BigInt(values[names.indexOf(name)]));
    const allocate = (kind, count) => {
      blocks.push(got(wasm.ngraph_allocate(BigInt(count * kind.BYTES_PER_ELEMENT))));
      return blocks.at(-1);
    };
    try {
      const words = allocate(BigInt64Array, MODEL.rank);
      const shapeOf = (output, number) => {
        check(wasm.${name}_output_shape(context, ...lengths, number, words));
        return Array.from(view(BigInt64Array, words, output.shape.length), Number);
      };
      const given = tensors.map(({ data, shape }, i) => {
        const wanted = shapeOf(MODEL.inputs[i], MODEL.outputs.length + i);
        if (wanted.some((length, axis) => length !== shape[axis]))
          refuse(MODEL.inputs[i], "has the shape [" + shape + "], not [" + wanted + "]");
        const address = allocate(data.constructor, data.length);
        view(data.constructor, address, data.length).set(data);
        return address;
      });
      const places = MODEL.outputs.map((y, i) => (y.isMeasured ? 0 : allocate(globalThis[y.array], sizeOf(shapeOf(y, i)))));
      // One whose size depends on the data is given no room, and is read from where the call left it.
      const rest = MODEL.outputs.flatMap((y, i) => (y.isMeasured ? [0, 0n, words] : [places[i]]));
      const code = wasm.${name}_run(context, ...lengths, ...given, ...rest);
      check(code === MODEL.errors.TOO_SMALL ? 0 : code);
      return Object.fromEntries(
        MODEL.outputs.map((y, i) => {
          const shape = shapeOf(y, i), address = places[i] || wasm.${name}_kept(context, ...lengths, i);
          return [y.name, { data: view(globalThis[y.array], address, sizeOf(shape)).slice(), shape }];
        }),
      );
    } finally {
      blocks.forEach((address) => wasm.free(address));
    }
  }
  return { run };
}
