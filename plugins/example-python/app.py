import classifier
import nixie_glue
import processor

Lifecycle = nixie_glue.Lifecycle
Classifier = nixie_glue.classifying(classifier.classify)
Processor = BatchProcessor = nixie_glue.processing(processor.process)
