"""The complete lists of nGraph 0.22."""


def _names(text):
    return text.split()


CORE_OPS = _names("""
    Abs Acos Add All AllReduce And Any ArgMax ArgMin Asin Atan AvgPool AvgPoolBackprop BatchMatMul
    BatchNormInference BatchNormTraining BatchNormTrainingBackprop Broadcast BroadcastDistributed
    BroadcastLike Ceiling Concat Constant Convert Convolution ConvolutionBackpropData
    ConvolutionBackpropFilters Cos Cosh Dequantize Divide Dot DynBroadcast DynPad DynReshape
    DynSlice EmbeddingLookup Equal Erf Exp Floor Gather GatherND GenerateMask GetOutputElement
    Greater GreaterEq LRN Less LessEq Log Max MaxPool MaxPoolBackprop Maximum Min Minimum Multiply
    Negative Not NotEqual OneHot Or Pad Parameter Passthrough Power Product Quantize
    QuantizedAvgPool QuantizedConvolution QuantizedConvolutionBias QuantizedConvolutionBiasAdd
    QuantizedConvolutionBiasSignedAdd QuantizedConvolutionRelu QuantizedDot QuantizedDotBias
    QuantizedMaxPool Relu ReluBackprop ReplaceSlice Reshape Result Reverse ReverseSequence
    ScalarConstantLike ScatterAdd ScatterNDAdd Select ShapeOf Sigmoid SigmoidBackprop Sign Sin Sinh
    Slice Softmax Sqrt StopGradient Subtract Sum Tan Tanh Tile TopK Transpose
""")

FUSED_OPS = _names("""
    Clamp ConvolutionBias ConvolutionBiasAdd ConvolutionBiasBackpropFiltersBias DepthToSpace Elu
    FakeQuantize GRN Gemm GroupConvolution HardSigmoid LeakyRelu MVN Normalize PRelu ScaleShift
    ShuffleChannels SpaceToDepth Split SquaredDifference Squeeze Unsqueeze
""")

PASSES = _names("""
    AlgebraicSimplification AssignLayout BatchFusion CommonFunctionCollection
    CommonSubexpressionElimination ConcatElimination ConstantFolding ConstantToBroadcast CoreFusion
    DumpSorted DynElimination FusedOpDecomposition GetOutputElementElimination
    ImplicitBroadcastElimination LikeReplacement Liveness MemoryLayout MemoryVisualize
    NopElimination PrefixReshapeElimination PropagateCacheability RecurrentReshapeElimination
    ReshapeElimination ReshapeSinking SelfConcatFusion Serialization ShapeRelevance ValidateGraph
    VisualizeTree ZeroDimTensorElimination
""")
