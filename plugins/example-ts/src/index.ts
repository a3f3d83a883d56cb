import * as processorBatch from "nixie:plugin/batch@1.0.0";
import "./nixie/wasi-http.ts";
import * as nixie from "./nixie.ts";
import { classify } from "./classifier.ts";
import { process } from "./processor.ts";

export const lifecycle = nixie.lifecycle;
export const classifier = nixie.classifier(classify);
export const processor = nixie.processor(process);
export const batchProcessor = nixie.batchProcessor(process, processorBatch);
