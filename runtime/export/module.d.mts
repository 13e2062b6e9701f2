// A model exported by ngraph.

/** A dense, row-major tensor. A bool is a byte, and a float of 16 bits or fewer is its bits. */
export interface Tensor<Data> {
  data: Data;
  shape: number[];
}

/** An input whose shape is fixed may be given as a bare typed array. */
export interface Inputs {
$inputs}

export interface Outputs {
$outputs}

export interface Model {
  /** Runs the model and returns new arrays. A wrong input throws a TypeError, and any other failure an Error with a `code`. */
  run(inputs: Inputs): Outputs;
}

/** A URL, a path in Node, or the file's bytes. */
export type Source = string | URL | ArrayBuffer | ArrayBufferView;

/** Loads the model, by default from the files beside this module. Each loaded model has a memory of its own. */
export function load(sources?: { wasm?: Source; weights?: Source }): Promise<Model>;
