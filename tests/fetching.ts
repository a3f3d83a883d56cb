// Takes the place of the TypeScript example's processor, for tests of `fetch`.
import { Failure, type Message, type Settings } from "./nixie.ts";

export async function process(message: Message, settings: Settings): Promise<void> {
  const body = new TextDecoder().decode(message.value());
  const response = await fetch(String(settings.url), { method: "POST", body }).catch((error: unknown) => {
    throw new Failure("http.connect", String(error), "transient");
  });
  if (!response.ok) {
    throw new Failure(`http.${response.status}`, await response.text());
  }
}
