// nixie's SDK. `nixie plugin update` replaces this file and the folder beside it, so keep your own code out of them.

export * from "./nixie/failure.ts";
export * from "./nixie/glue.ts";
export * as http from "./nixie/http.ts";
export * from "./nixie/json.ts";
export * from "./nixie/message.ts";
export * from "./nixie/testing.ts";
