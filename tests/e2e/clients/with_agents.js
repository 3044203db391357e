// A call with @openai/agents-realtime, until the tool's answer has been played.
async ([baseUrl, apiKey]) => {
  const { OpenAIRealtimeWebRTC, RealtimeAgent, RealtimeSession, tool } = OpenAIAgentsRealtime;
  const seen = { errors: [], cities: [], events: [] };
  const parameters = { type: "object", properties: { city: { type: "string" } }, required: ["city"], additionalProperties: false };
  const execute = ({ city }) => (seen.cities.push(city), "sunny");
  const agent = new RealtimeAgent({ name: "Agent", instructions: "Be brief.", tools: [tool({ name: "get_weather", description: "", parameters, execute })] });
  const transport = new OpenAIRealtimeWebRTC({ baseUrl });
  const session = new RealtimeSession(agent, { transport, tracingDisabled: true });
  const played = new Promise((resolve) => {
    session.on("error", (error) => resolve(seen.errors.push(JSON.stringify(error))));
    session.on("transport_event", (event) => {
      seen.events.push(event);
      if (event.type === "output_audio_buffer.stopped" && seen.cities.length) resolve();
    });
    setTimeout(resolve, 90_000);
  });
  await session.connect({ apiKey });
  await played;
  const stats = [...(await transport.connectionState.peerConnection.getStats()).values()];
  seen.energy = stats.find(({ type }) => type === "inbound-rtp").totalAudioEnergy;
  seen.replies = session.history.filter(({ role }) => role === "assistant").map(({ content }) => content[0]?.transcript);
  seen.callId = transport.callId;
  session.close();
  return seen;
}
