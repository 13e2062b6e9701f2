"""A small transformer that predicts the Penn Treebank's next character."""

import ngraph as ng
from ngraph.frontends import neon
from ngraph.frontends.neon import ax

parser = neon.NgraphArgparser(__doc__)
parser.add_argument("--checkpoint", help="a file to save the run in, and to resume it from")
parser.add_argument("--plot", help="an image file for the learning curve")
parser.add_argument("--time_steps", type=int, default=64, help="characters in a row of a batch")
parser.add_argument("--width", type=int, default=64, help="features of a character; a multiple of 4")
parser.add_argument("--blocks", type=int, default=2, help="blocks of attention and a perceptron")
parser.set_defaults(batch_size=32, num_iterations=1000, iter_interval=250)
args = parser.parse_args()

treebank = neon.PTB(args.data_dir)
text = treebank.load_data()
train_set = neon.SequentialArrayIterator(text["train"], args.time_steps, args.batch_size, args.num_iterations)
valid_set = neon.SequentialArrayIterator(text["valid"], args.time_steps, args.batch_size)
inputs = train_set.make_placeholders()
ax.Y.length = len(treebank.vocab)

init = neon.XavierInit()
small = neon.GaussianInit(std=0.1)
F = ng.make_axis(args.width, "F")
positions = ng.variable([F, ax.REC], initial_value=small).named("positions")


def block():
    attention = [neon.LayerNorm(), neon.MultiHeadAttention(4, init, causal=True)]
    perceptron = [
        neon.LayerNorm(),
        neon.Affine(init, nout=4 * args.width, bias_init=0, activation=ng.gelu),
        neon.Affine(init, axes=F, bias_init=0),
    ]
    return neon.Sequential([neon.ResidualModule(attention), neon.ResidualModule(perceptron)])


model = neon.Sequential(
    [
        neon.LookupTable(ax.Y.length, args.width, small),
        lambda x: ng.cast_axes(x, [F, ax.N, ax.REC]) + positions,
        *(block() for _ in range(args.blocks)),
        neon.LayerNorm(),
        neon.Affine(init, axes=ax.Y, bias_init=0, activation=neon.Softmax()),
    ]
)
rate = {"name": "poly", "base_lr": 0.01, "max_iter": max(args.num_iterations, 1), "power": 1}
optimizer = neon.Adam(rate, beta_2=0.99, gradient_clip_norm=1)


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
