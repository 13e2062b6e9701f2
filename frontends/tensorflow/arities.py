"""The number of inputs that each TensorFlow op takes.

A translation reads only the inputs that it needs, so without this check it would overlook any extra ones.
"""

from typing import NamedTuple

from ngraph.frontends.positional import Invalid
from ngraph.frontends.tensorflow.graphs import NodeDef


class Arity(NamedTuple):
    """The inputs that an op takes."""

    singles: int
    """The number of inputs that are one tensor each."""
    lists: int = 0
    """The number of inputs that are lists of tensors. The attribute N is the length of each."""


_OPS_BY_INPUT_COUNT = {
    0: """
        Const ControlTrigger HostConst NoOp Placeholder PlaceholderV2 Stack StatelessRandomGetAlg VarHandleOp
        Variable VariableV2 _Arg
    """,
    1: """
        Abs Acos Acosh Asin Asinh Atan Atanh AvgPool AvgPool3D BatchCholesky BatchMatrixDeterminant
        BatchMatrixInverse BiasAddGrad Bitcast Bucketize Cast Ceil CheckNumerics CheckNumericsV2 Cholesky Cos
        Cosh DebugGradientIdentity DeepCopy DepthToSpace Diag DiagPart Digamma Elu Empty EnsureShape Enter Erf
        Erfc Erfinv Exit Exp Expm1 ExtractImagePatches ExtractVolumePatches FakeQuantWithMinMaxArgs Floor
        GuaranteeConst Identity Inv Invert InvertPermutation IsFinite IsInf IsNan IsVariableInitialized L2Loss
        LRN LeakyRelu Lgamma Log Log1p LogMatrixDeterminant LogSoftmax LogicalNot LoopCond MatrixDeterminant
        MatrixDiag MatrixDiagPart MatrixInverse MaxPool MaxPool3D MaxPoolWithArgmax Ndtri Neg NextIteration
        OnesLike PlaceholderWithDefault PopulationCount PreventGradient PrintV2 RandomShuffle
        RandomStandardNormal RandomUniform Rank ReadVariableOp Reciprocal RefEnter RefExit RefIdentity
        RefNextIteration Relu Relu6 Rint Round Rsqrt Selu Shape Sigmoid Sign Sin Sinh Size Snapshot Softmax
        Softplus Softsign SpaceToDepth Sqrt Square Squeeze StackClose StackCloseV2 StackPop StackPopV2 StackV2
        StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg StopGradient Tan Tanh TensorArray
        TensorArrayClose TensorArrayCloseV2 TensorArrayCloseV3 TensorArrayV2 TensorArrayV3 TensorListConcat
        TensorListElementShape TensorListLength TopK TruncatedNormal Unique UniqueWithCounts Unpack
        VarIsInitializedOp VariableShape Where ZerosLike
    """,
    2: """
        Add AddV2 All Any ApproximateEqual ArgMax ArgMin Assign AssignAdd AssignAddVariableOp AssignSub
        AssignSubVariableOp AssignVariableOp Atan2 AvgPool3DGrad AvgPoolGrad BatchMatMul BatchMatMulV2
        BatchMatMulV3 BatchMatrixSolve BatchMatrixTriangularSolve BatchToSpace BiasAdd BiasAddV1 BitwiseAnd
        BitwiseOr BitwiseXor BroadcastArgs BroadcastGradientArgs BroadcastTo ConjugateTranspose Conv Conv2D
        Conv3D Cross Cumprod Cumsum CumulativeLogsumexp DepthwiseConv2dNative Dilation2D Div DivNoNan
        DynamicPartition EluGrad EmptyTensorList Equal EuclideanNorm ExpandDims
        FakeQuantWithMinMaxArgsGradient Fill FloorDiv FloorMod Gather GatherNd Greater GreaterEqual Igamma
        Igammac InTopK InvGrad LeakyReluGrad LeftShift Less LessEqual ListDiff LogicalAnd LogicalOr LowerBound
        MatMul MatrixSetDiag MatrixSolve MatrixTriangularSolve Max Maximum Mean Min Minimum MirrorPad
        MirrorPadGrad Mod Mul MulNoNan Multinomial NextAfter NotEqual NthElement Pad Polygamma Pow Prod
        RealDiv ReciprocalGrad RefSwitch Relu6Grad ReluGrad Reshape ResizeBicubic ResizeBicubicGrad
        ResizeBilinear ResizeBilinearGrad ResizeNearestNeighbor ResizeNearestNeighborGrad ResourceGather
        ResourceGatherNd Reverse ReverseSequence ReverseV2 RightShift RsqrtGrad SegmentMax SegmentMean
        SegmentMin SegmentProd SegmentSum SeluGrad SigmoidGrad SoftmaxCrossEntropyWithLogits SoftplusGrad
        SoftsignGrad SpaceToBatch SparseSoftmaxCrossEntropyWithLogits Split SqrtGrad SquaredDifference
        StackPush StackPushV2 StatelessRandomNormal StatelessRandomUniform StatelessTruncatedNormal Sub Sum
        Switch TanhGrad TensorArrayConcat TensorArrayConcatV2 TensorArrayConcatV3 TensorArrayGrad
        TensorArrayGradV2 TensorArrayGradV3 TensorArraySize TensorArraySizeV2 TensorArraySizeV3
        TensorListFromTensor TensorListPopBack TensorListPushBack TensorListReserve TensorListResize
        TensorListStack Tile TopKV2 Transpose TruncateDiv TruncateMod UniqueV2 UniqueWithCountsV2 UnravelIndex
        UpperBound Xdivy Xlog1py Xlogy Zeta
    """,
    3: """
        ApplyGradientDescent BatchToSpaceND Betainc Bincount ClipByValue Conv2DBackpropFilter
        Conv2DBackpropFilterV2 Conv2DBackpropInput Conv2DBackpropInputV2 Conv3DBackpropFilter
        Conv3DBackpropFilterV2 Conv3DBackpropInput Conv3DBackpropInputV2 DenseBincount
        DepthwiseConv2dNativeBackpropFilter DepthwiseConv2dNativeBackpropInput Dilation2DBackpropFilter
        Dilation2DBackpropInput FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel GatherV2
        HistogramFixedWidth InTopKV2 InplaceAdd InplaceSub InplaceUpdate LRNGrad LinSpace MatrixBandPart
        MatrixDiagPartV2 MatrixDiagPartV3 MatrixSetDiagV2 MatrixSetDiagV3 MaxPool3DGrad MaxPool3DGradGrad
        MaxPoolGrad MaxPoolGradGrad MaxPoolGradWithArgmax MaxPoolV2 NonMaxSuppression PadV2 RandomUniformInt
        Range ResourceApplyGradientDescent ResourceScatterAdd ResourceScatterDiv ResourceScatterMax
        ResourceScatterMin ResourceScatterMul ResourceScatterNdAdd ResourceScatterNdMax ResourceScatterNdMin
        ResourceScatterNdSub ResourceScatterNdUpdate ResourceScatterSub ResourceScatterUpdate Roll ScatterAdd
        ScatterDiv ScatterMax ScatterMin ScatterMul ScatterNd ScatterNdAdd ScatterNdMax ScatterNdMin
        ScatterNdNonAliasingAdd ScatterNdSub ScatterNdUpdate ScatterSub ScatterUpdate Select SelectV2 Slice
        SpaceToBatchND SparseSegmentMean SparseSegmentSqrtN SparseSegmentSum SplitV TensorArrayGather
        TensorArrayGatherV2 TensorArrayGatherV3 TensorArrayRead TensorArrayReadV2 TensorArrayReadV3
        TensorListConcatV2 TensorListGather TensorListGetItem TensorListScatter
        TensorListScatterIntoExistingList TensorListSetItem TensorListSplit TensorScatterAdd TensorScatterMax
        TensorScatterMin TensorScatterSub TensorScatterUpdate UnsortedSegmentMax UnsortedSegmentMin
        UnsortedSegmentProd UnsortedSegmentSum
    """,
    4: """
        ApplyAdagrad CropAndResize CropAndResizeGradBoxes CropAndResizeGradImage
        FakeQuantWithMinMaxVarsGradient FakeQuantWithMinMaxVarsPerChannelGradient NonMaxSuppressionV2 OneHot
        ResourceApplyAdagrad SparseSegmentMeanGrad SparseSegmentMeanWithNumSegments SparseSegmentSqrtNGrad
        SparseSegmentSqrtNWithNumSegments SparseSegmentSumGrad SparseSegmentSumWithNumSegments
        SparseTensorDenseAdd SparseTensorDenseMatMul SparseToDense StatelessRandomNormalV2
        StatelessRandomUniformInt StatelessRandomUniformV2 StatelessTruncatedNormalV2 StridedSlice
        TensorArrayScatter TensorArrayScatterV2 TensorArrayScatterV3 TensorArraySplit TensorArraySplitV2
        TensorArraySplitV3 TensorArrayWrite TensorArrayWriteV2 TensorArrayWriteV3 TensorListScatterV2
    """,
    5: """
        ApplyAdagradV2 ApplyMomentum ApplyProximalGradientDescent BatchNormWithGlobalNormalization
        FusedBatchNorm FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormV2 FusedBatchNormV3 MatrixDiagV2
        MatrixDiagV3 MaxPoolGradGradV2 MaxPoolGradV2 NonMaxSuppressionV3 NonMaxSuppressionV4
        ResourceApplyAdagradV2 ResourceApplyKerasMomentum ResourceApplyMomentum
        ResourceApplyProximalGradientDescent ResourceSparseApplyAdagrad ResourceStridedSliceAssign
        SparseApplyAdagrad StridedSliceAssign StridedSliceGrad TensorStridedSliceUpdate
    """,
    6: """
        ApplyProximalAdagrad FusedBatchNormGradV3 GRUBlockCell NonMaxSuppressionV5
        ResourceApplyProximalAdagrad ResourceSparseApplyAdagradV2 ResourceSparseApplyKerasMomentum
        ResourceSparseApplyMomentum ResourceSparseApplyProximalGradientDescent SparseApplyAdagradV2
        SparseApplyMomentum SparseApplyProximalGradientDescent StatelessRandomUniformIntV2
    """,
    7: "ApplyAdadelta ResourceApplyAdadelta ResourceSparseApplyProximalAdagrad SparseApplyProximalAdagrad",
    8: """
        ApplyFtrl ApplyRMSProp LSTMBlockCell ResourceApplyFtrl ResourceApplyRMSProp
        ResourceSparseApplyAdadelta SparseApplyAdadelta
    """,
    9: """
        ApplyAdaMax ApplyCenteredRMSProp ApplyFtrlV2 BlockLSTM BlockLSTMV2 ResourceApplyAdaMax
        ResourceApplyCenteredRMSProp ResourceApplyFtrlV2 ResourceSparseApplyFtrl ResourceSparseApplyRMSProp
        SparseApplyFtrl SparseApplyRMSProp
    """,
    10: """
        ApplyAdam GRUBlockCellGrad ResourceApplyAdam ResourceSparseApplyCenteredRMSProp
        ResourceSparseApplyFtrlV2 SparseApplyCenteredRMSProp SparseApplyFtrlV2
    """,
    11: "ResourceApplyAdamWithAmsgrad",
    16: "LSTMBlockCellGrad",
    18: "BlockLSTMGrad BlockLSTMGradV2",
}
ARITIES = {
    **{op: Arity(count) for count, ops in _OPS_BY_INPUT_COUNT.items() for op in ops.split()},
    **dict.fromkeys(
        ("AccumulateNV2", "AddN", "Einsum", "Pack", "ParallelConcat", "ShapeN"), Arity(0, lists=1)
    ),
    **dict.fromkeys(("Concat", "ConcatOffset", "ConcatV2"), Arity(1, lists=1)),
    **dict.fromkeys(("DynamicStitch", "ParallelDynamicStitch"), Arity(0, lists=2)),
}
"""The arity of each op. An op that is not listed, such as a call, may have any number of inputs."""


def check_input_count(node: NodeDef) -> None:
    """Refuse a node that has more or fewer inputs than its op takes."""
    arity = ARITIES.get(node.op)
    # Without N, the lists' length is not declared, so there is no count to check.
    if arity is None or (arity.lists and "N" not in node.attributes):
        return
    expected = arity.singles
    if arity.lists:
        expected += arity.lists * node.attributes["N"].i
    if len(node.inputs) != expected:
        reason = " for its N" if arity.lists else ""
        raise Invalid(f"it has {len(node.inputs)} inputs, but should have {expected}{reason}")
