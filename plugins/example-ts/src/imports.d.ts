// What the component imports from nixie. No need to edit it.

declare module "nixie:plugin/batch@1.0.0" {
  export function next(): number;
  export function fail(failure: unknown): void;
  export function abandon(): never;
}
