//! An HTTP service that embeds text with all-MiniLM-L6-v2.
//!
//! ```sh
//! cargo run --release --example embed_server -- model.onnx tokenizer.json --on cpu0,cpu1
//! curl --data 'A cat sits on the mat.' http://127.0.0.1:8080/embed
//! ```

cfg_select! {
    target_family = "wasm" => {
        fn main() {}
    }
    _ => {
        mod embedder;
        mod http;
        mod service;
        mod tokenizer;

        #[derive(clap::Parser)]
        struct Arguments {
            /// The model's `onnx/model.onnx`
            model: std::path::PathBuf,
            /// The model's `tokenizer.json`
            tokenizer: std::path::PathBuf,
            /// A node for each text that may be computed at once; all on one device
            #[arg(long, value_name = "LOCATORS", value_delimiter = ',', default_value = "auto")]
            on: Vec<String>,
            #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
            listen: std::net::SocketAddr,
        }

        fn main() -> anyhow::Result<()> {
            let Arguments { model, tokenizer, on, listen } = clap::Parser::parse();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async {
                let listener = tokio::net::TcpListener::bind(listen).await?;
                let service = service::Service::start(&model, &tokenizer, &on).await?;
                println!("http://{}/embed", listener.local_addr()?);
                service.serve(listener).await
            })
        }
    }
}
