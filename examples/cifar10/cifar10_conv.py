"""A convolutional network that classifies the CIFAR-10 photographs."""

import ngraph as ng
from ngraph.frontends import neon
from ngraph.frontends.neon import ax

parser = neon.NgraphArgparser(__doc__)
parser.add_argument("--checkpoint", help="a file to save the run in, and to resume it from")
parser.add_argument("--plot", help="an image file for the learning curve")
parser.set_defaults(num_iterations=600)
args = parser.parse_args()

train_data, test_data = neon.CIFAR10(args.data_dir).load_data()
train_set = neon.ArrayIterator(train_data, args.batch_size, args.num_iterations, shuffle=True)
test_set = neon.ArrayIterator(test_data, args.batch_size)
inputs = train_set.make_placeholders()
ax.Y.length = 10

init = neon.XavierInit()
relu = neon.Rectlin()
model = neon.Sequential(
    [
        neon.Preprocess(lambda pixels: (pixels - 120) / 64),
        neon.Convolution((5, 5, 16), init, bias_init=0, activation=relu),
        neon.Pooling((2, 2), strides=2),
        neon.Convolution((5, 5, 32), init, bias_init=0, activation=relu),
        neon.Pooling((2, 2), strides=2),
        neon.Affine(init, nout=500, bias_init=0, activation=relu),
        neon.Dropout(keep=0.5),
        neon.Affine(init, axes=ax.Y, bias_init=0, activation=neon.Softmax()),
    ]
)
rate = {"name": "poly", "base_lr": 0.03, "max_iter": max(args.num_iterations, 1), "power": 1}
optimizer = neon.GradientDescentMomentum(rate, momentum_coef=0.9, wdecay=0.002)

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
