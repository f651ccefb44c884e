// Hands a timeline to Perfetto's page, in the browser: nothing is uploaded.
{
  const PERFETTO = "https://ui.perfetto.dev";
  const embedded = () => new Blob([Uint8Array.from(atob(byId("timeline").textContent), (c) => c.charCodeAt(0))]);

  const openInPerfetto = (blob) => {
    const viewer = window.open(PERFETTO);
    // It takes no trace until it has answered a ping.
    const pings = setInterval(() => (viewer?.closed === false ? viewer.postMessage("PING", PERFETTO) : stop()), 100);
    const stop = () => (clearInterval(pings), removeEventListener("message", onAnswer));
    const onAnswer = async (event) => {
      if (event.source !== viewer || event.data !== "PONG") return;
      stop();
      viewer.postMessage({ perfetto: { buffer: await blob.arrayBuffer(), title: document.title } }, PERFETTO);
    };
    addEventListener("message", onAnswer);
  };

  byId("open-embedded")?.addEventListener("click", () => openInPerfetto(embedded()));
  byId("save-embedded")?.addEventListener("click", () =>
    element("a", "", { href: URL.createObjectURL(embedded()), download: "timeline.json.gz" }).click(),
  );
  byId("open-file").onclick = () => byId("trace-file").click();
  byId("trace-file").onchange = ({ target }) => target.files.length && openInPerfetto(target.files[0]);
}
