"""A recurrent network that predicts the Penn Treebank's next character."""

import ngraph as ng
from ngraph.frontends import neon
from ngraph.frontends.neon import ax

parser = neon.NgraphArgparser(__doc__)
parser.add_argument("--checkpoint", help="a file to save the run in, and to resume it from")
parser.add_argument("--plot", help="an image file for the learning curve")
parser.add_argument("--time_steps", type=int, default=50, help="characters in a row of a batch")
parser.add_argument("--cell", choices=["Recurrent", "LSTM", "GRU"], default="Recurrent", help="the layer")
parser.add_argument("--hidden", type=int, default=500, help="the layer's hidden units")
parser.set_defaults(batch_size=50, num_iterations=500, iter_interval=250)
args = parser.parse_args()

treebank = neon.PTB(args.data_dir)
text = treebank.load_data()
train_set = neon.SequentialArrayIterator(text["train"], args.time_steps, args.batch_size, args.num_iterations)
valid_set = neon.SequentialArrayIterator(text["valid"], args.time_steps, args.batch_size)
inputs = train_set.make_placeholders()
ax.Y.length = len(treebank.vocab)

init = neon.XavierInit()
recurrent_layer = getattr(neon, args.cell)
model = neon.Sequential(
    [
        neon.Preprocess(lambda characters: ng.one_hot(characters, ax.Y)),
        # Each row's text continues in the next batch, so the state carries over too.
        recurrent_layer(args.hidden, init, activation=neon.Tanh(), reset_cells=False),
        neon.Affine(init, axes=ax.Y, bias_init=0, activation=neon.Softmax()),
    ]
)
rate = {"name": "poly", "base_lr": 0.003, "max_iter": max(args.num_iterations, 1), "power": 1}
optimizer = neon.Adam(rate, gradient_clip_norm=1)


def bits_per_character():
    """Return the mean cross-entropy of a character, for each row of the batch."""
    predicted = model(inputs["inp_txt"])
    targets = ng.one_hot(inputs["tgt_txt"], ax.Y)
    return ng.mean(ng.cross_entropy_multi(predicted, targets, usebits=True), ax.REC)


cost = bits_per_character()
batch_cost = ng.sequential([optimizer(cost), ng.mean(cost, out_axes=())])
with neon.Layer.inference_mode_on():
    metrics = {"bits": bits_per_character()}

with ng.transformers.make_transformer() as transformer:
    train = neon.make_bound_computation(transformer, {"batch_cost": batch_cost}, inputs)
    evaluate = neon.make_bound_computation(transformer, metrics, inputs)
    callbacks = neon.make_default_callbacks(
        transformer=transformer,
        output_file=args.output_file,
        frequency=args.iter_interval,
        train_computation=train,
        total_iterations=args.num_iterations,
        eval_set=valid_set,
        loss_computation=evaluate,
        use_progress_bar=args.progress_bar,
    )
    if args.plot:
        callbacks.append(neon.LearningCurve(args.plot, args.output_file))
    if args.checkpoint:
        callbacks.append(neon.Checkpoint(transformer, train, args.checkpoint, args.iter_interval))
    neon.loop_train(train_set, train, callbacks)
    bits = neon.loop_eval(valid_set, evaluate)["bits"]
    if transformer.rank == 0:
        print(f"{bits:.3f} bits a character")
