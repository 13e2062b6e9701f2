"""A multilayer perceptron that learns the MNIST digits."""

import ngraph as ng
from ngraph.frontends import neon
from ngraph.frontends.neon import ax

parser = neon.NgraphArgparser(__doc__)
parser.add_argument("--checkpoint", help="a file to save the run in, and to resume it from")
parser.add_argument("--plot", help="an image file for the learning curve")
parser.add_argument("--save", help="a .ngraph file for the trained network, as examples/deploy takes it")
args = parser.parse_args()

train_data, test_data = neon.MNIST(args.data_dir).load_data()
train_set = neon.ArrayIterator(train_data, args.batch_size, args.num_iterations, shuffle=True)
test_set = neon.ArrayIterator(test_data, args.batch_size)
inputs = train_set.make_placeholders()
ax.Y.length = 10

model = neon.Sequential(
    [
        neon.Preprocess(lambda pixels: pixels / 255),
        neon.Dropout(keep=0.8),
        neon.Affine(neon.KaimingInit(), nout=100, bias_init=0, activation=neon.Rectlin()),
        neon.Affine(neon.XavierInit(), axes=ax.Y, bias_init=0, activation=neon.Softmax()),
    ]
)
optimizer = neon.GradientDescentMomentum(learning_rate=0.1, momentum_coef=0.9)

targets = ng.one_hot(inputs["label"], ax.Y)
cost = ng.cross_entropy_multi(model(inputs["image"]), targets)
batch_cost = ng.sequential([optimizer(cost), ng.mean(cost, out_axes=())])
with neon.Layer.inference_mode_on():
    predicted = model(inputs["image"])
metrics = {
    "cost": ng.cross_entropy_multi(predicted, targets),
    "accuracy": ng.equal(ng.argmax(predicted), inputs["label"]),
}

with ng.transformers.make_transformer() as transformer:
    train = neon.make_bound_computation(transformer, {"batch_cost": batch_cost}, inputs)
    evaluate = neon.make_bound_computation(transformer, metrics, inputs)
    callbacks = neon.make_default_callbacks(
        transformer=transformer,
        output_file=args.output_file,
        frequency=args.iter_interval,
        train_computation=train,
        total_iterations=args.num_iterations,
        eval_set=test_set,
        loss_computation=evaluate,
        use_progress_bar=args.progress_bar,
    )
    if args.plot:
        callbacks.append(neon.LearningCurve(args.plot, args.output_file))
    if args.checkpoint:
        callbacks.append(neon.Checkpoint(transformer, train, args.checkpoint, args.iter_interval))
    neon.loop_train(train_set, train, callbacks)
    accuracy = neon.loop_eval(test_set, evaluate)["accuracy"]
    if transformer.rank == 0:
        print(f"accuracy {accuracy:.2%}")
    if args.save:
        ax.N.length = None  # A dynamic batch lets the saved network take any number of images.
        neon.make_bound_computation(transformer, {"probabilities": predicted}, inputs).save(args.save)
