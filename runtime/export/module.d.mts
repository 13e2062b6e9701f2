// A model exported by ngraph.

/** Dense and row-major. A bool is a byte, and a float of 16 bits or fewer is its bits. */
export interface Tensor<Data> {
  data: Data;
  shape: number[];
}

/** One whose lengths are all fixed may be a bare array. */
export interface Inputs {
$inputs}

export interface Outputs {
$outputs}

export interface Model {
  /** The results are new arrays. It throws a TypeError for a wrong input, and otherwise an Error with a `code`. */
  run(inputs: Inputs): Outputs;
}

/** A URL, a path in Node, or the file's bytes. */
export type Source = string | URL | ArrayBuffer | ArrayBufferView;

/** By default both files are beside the module. Each model that it gives has a memory of its own. */
export function load(sources?: { wasm?: Source; weights?: Source }): Promise<Model>;
