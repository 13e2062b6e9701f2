// A model exported by ngraph. It runs in Node and in browsers, on one thread.

// The model's inputs, outputs, dynamic dimensions (`lengths`) and error codes.
// A tensor that `isMeasured` has a shape that depends on the data.
const MODEL = $model;

// The error function, which JavaScript lacks, as a power series that is summed until it stops changing.
function erf(x) {
  if (!(Math.abs(x) < 6)) return Math.sign(x); // It rounds to 1 or -1 from here on, and a NaN stays a NaN.
  let sum = 0;
  for (let term = x, n = 3; sum + term !== sum; term *= (2 * x * x) / n, n += 2) sum += term;
  return (2 / Math.sqrt(Math.PI)) * Math.exp(-x * x) * sum;
}

// The C math functions that the WebAssembly code imports, for double (`sin`) and for float (`sinf`).
const { sin, cos, atan, exp, log, tanh } = Math;
// C defines pow(1, y) and pow(-1, Infinity) as 1, where JavaScript may give NaN.
const pow = (x, y) => (x === 1 || (x === -1 && Math.abs(y) === Infinity) ? 1 : x ** y);
const LIBM = Object.entries({ sin, cos, atan, exp, log, tanh, pow, erf, fmod: (x, y) => x % y });
const env = Object.fromEntries(LIBM.flatMap(([name, f]) => [[name, f], [name + "f", f]]));

// Returns the bytes of a buffer, of a file in Node, or of a URL.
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

// Returns what the caller gave for an input as { data, shape }, after checking its type and its size.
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
  // Growing the memory detaches every view of it, so none is kept. `>>> 0` makes the address unsigned.
  const view = (kind, address, count) => new kind(wasm.memory.buffer, address >>> 0, count);

  // Throws an Error with the code's message, unless the code is 0.
  function check(code) {
    if (!code) return;
    const text = view(Uint8Array, wasm.${name}_error(code));
    const message = new TextDecoder().decode(text.slice(0, text.indexOf(0)));
    throw Object.assign(new Error(message), { code });
  }

  function checkAllocated(address) {
    if (!address) check(MODEL.errors.NO_MEMORY);
    return address;
  }

  const context = checkAllocated(wasm.ngraph_make(1n)); // The argument is the number of threads.
  if (weights.length !== MODEL.weightBytes) check(MODEL.errors.WRONG_WEIGHTS);
  view(Uint8Array, wasm.ngraph_weights(context), weights.length).set(weights);
  const hasRightChecksum = wasm.ngraph_has_weights(context) & 1;
  if (!hasRightChecksum) check(MODEL.errors.WRONG_WEIGHTS);

  function run(inputs = {}) {
    const tensors = MODEL.inputs.map((input) => checked(input, inputs[input.name]));
    // Each dynamic dimension takes its length from the first input axis that is declared with it.
    const declared = MODEL.inputs.flatMap((input) => input.shape);
    const actual = tensors.flatMap((tensor) => [...tensor.shape]);
    const lengths = MODEL.lengths.map((name) => BigInt(actual[declared.indexOf(name)]));

    const allocations = [];
    function allocate(kind, count) {
      const address = checkAllocated(wasm.ngraph_allocate(BigInt(count * kind.BYTES_PER_ELEMENT)));
      allocations.push(address);
      return address;
    }

    try {
      const scratch = allocate(BigInt64Array, MODEL.rank);
      // Returns a tensor's shape at these lengths. The outputs are numbered first, and then the inputs.
      const shapeOf = (tensor, number) => {
        check(wasm.${name}_output_shape(context, ...lengths, number, scratch));
        return Array.from(view(BigInt64Array, scratch, tensor.shape.length), Number);
      };

      const inputAddresses = tensors.map(({ data, shape }, i) => {
        const wanted = shapeOf(MODEL.inputs[i], MODEL.outputs.length + i);
        if (wanted.some((length, axis) => length !== shape[axis]))
          refuse(MODEL.inputs[i], "has the shape [" + shape + "], not [" + wanted + "]");
        const address = allocate(data.constructor, data.length);
        view(data.constructor, address, data.length).set(data);
        return address;
      });

      // An output with a data-dependent shape is passed as a null pointer, a capacity of 0 and a place for
      // its count. The call then reports TOO_SMALL, and the output is read from where the call left it.
      const outputAddresses = MODEL.outputs.map((output, i) =>
        output.isMeasured ? 0 : allocate(globalThis[output.array], sizeOf(shapeOf(output, i))),
      );
      const outputArguments = MODEL.outputs.flatMap((output, i) =>
        output.isMeasured ? [0, 0n, scratch] : [outputAddresses[i]],
      );
      const code = wasm.${name}_run(context, ...lengths, ...inputAddresses, ...outputArguments);
      if (code !== MODEL.errors.TOO_SMALL) check(code);

      const results = MODEL.outputs.map((output, i) => {
        const shape = shapeOf(output, i);
        const address = output.isMeasured ? wasm.${name}_kept(context, ...lengths, i) : outputAddresses[i];
        const data = view(globalThis[output.array], address, sizeOf(shape)).slice();
        return [output.name, { data, shape }];
      });
      return Object.fromEntries(results);
    } finally {
      allocations.forEach((address) => wasm.free(address));
    }
  }
  return { run };
}
